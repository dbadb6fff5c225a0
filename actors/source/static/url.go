package static

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
)

const (
	fetchTimeout = 10 * time.Second
	maxAnswer    = 10 << 20
	maxRedirects = 10

	// urlOrigin stands for the URL in logs and annotations, since its query may hold a secret.
	urlOrigin = "staticPodURL"
)

// URL serves a Pod or a PodList. Its zero value serves none.
type URL struct {
	Address string
	// Header is secret, and is sent to no other server.
	Header http.Header
	Period time.Duration
}

// answer is the result of one request.
type answer struct {
	pods []*v1.Pod
	err  error
}

func fromURL(origin string) bool { return strings.HasPrefix(origin, urlOrigin) }

// digest is the same for two answers that say the same.
func (a answer) digest() string {
	digest := fmt.Sprint(a.err)
	for _, pod := range a.pods {
		digest += " " + string(pod.UID)
	}
	return digest
}

// poll asks until ctx ends, and sooner than usual after a failure. It passes on each answer that differs from the last.
func (u URL) poll(ctx context.Context, nodeName string, answered func(answer)) {
	retries := backoff.Exponential{First: min(time.Second, u.Period), Max: u.Period}
	for failures, last := 0, ""; ; {
		pods, err := u.Pods(ctx, nodeName)
		if a := (answer{pods, err}); a.digest() != last {
			last = a.digest()
			answered(a)
		}
		wait := u.Period
		if failures++; err == nil {
			failures = 0
		} else {
			wait = retries.Delay(failures)
		}
		if !backoff.Sleep(ctx, wait) {
			return
		}
	}
}

// Pods asks once. Its error has neither the URL nor a header.
func (u URL) Pods(ctx context.Context, nodeName string) ([]*v1.Pod, error) {
	if u.Address == "" {
		return nil, nil
	}
	data, err := u.get(ctx)
	if named, ok := errors.AsType[*url.Error](err); ok {
		err = named.Err
	}
	if err != nil || len(bytes.TrimSpace(data)) == 0 {
		return nil, err
	}
	manifests, err := splitList(data)
	if err != nil {
		return nil, err
	}
	var pods []*v1.Pod
	for i, manifest := range manifests {
		pod, err := podOf(manifest, nodeName, podutil.SourceURL)
		if err != nil {
			return nil, fmt.Errorf("pod %d of %d: %w", i+1, len(manifests), err)
		}
		noteOrigin(pod, urlOrigin+" "+podutil.Name(pod), time.Now())
		pods = append(pods, pod)
	}
	return pods, nil
}

func (u URL) get(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.Address, nil)
	if err != nil {
		return nil, err
	}
	for name, values := range u.Header {
		request.Header[name] = values
	}
	if host := u.Header.Get("Host"); host != "" {
		request.Host = host
	}
	request.Close = true // or an idle connection's goroutines would outlast most of each period
	response, err := (&http.Client{Timeout: fetchTimeout, CheckRedirect: u.redirect}).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }() // it was only read
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if len(data) > maxAnswer {
		return nil, fmt.Errorf("the answer is larger than the limit of %d MiB", maxAnswer>>20)
	}
	return data, err
}

// redirect keeps the headers from another server. net/http does so only for those that it knows to be secret.
func (u URL) redirect(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	switch {
	case len(via) >= maxRedirects:
		return errors.New("there are too many redirects")
	case first.Scheme == "https" && next.URL.Scheme != "https":
		return errors.New("a redirect leads away from HTTPS")
	case next.URL.Scheme != first.Scheme || next.URL.Host != first.Host:
		next.Header = http.Header{}
	}
	return nil
}

// splitList returns the pods of a Pod or a PodList, each as JSON with sorted keys.
func splitList(data []byte) ([]json.RawMessage, error) {
	canonical, err := onlyDocument(data)
	if err != nil {
		return nil, err
	}
	var list struct {
		metav1.TypeMeta
		Items []json.RawMessage `json:"items"`
	}
	switch err := json.Unmarshal(canonical, &list); {
	case err == nil && list.APIVersion == "v1" && list.Kind == "Pod":
		return []json.RawMessage{canonical}, nil
	case err == nil && list.APIVersion == "v1" && list.Kind == "PodList":
		return list.Items, nil
	}
	return nil, errors.New("the answer must have apiVersion: v1, and kind: Pod or PodList")
}
