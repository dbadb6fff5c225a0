package downscale

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
)

const keyPoll = 100 * time.Millisecond

// nodes asks nodes to run their pods' cost probes.
type nodes struct {
	api       coreclient.NodeInterface
	config    rest.Config
	trust     trust
	keyWait   time.Duration // for a Node to show a new key
	tokenFile string
	// anonymous means that there is neither a token nor a certificate to show.
	anonymous bool
}

// newNodes takes from the API's configuration only what a node cannot use again:
// never its token.
func newNodes(o Options, api *rest.Config, client coreclient.NodeInterface) (*nodes, error) {
	secure := rest.TLSClientConfig{Insecure: o.NodeInsecure, CAFile: o.NodeCAFile}
	if !o.NodeInsecure && o.NodeCAFile == "" {
		secure.CAFile, secure.CAData = api.CAFile, api.CAData
	}
	n := &nodes{api: client, trust: o.trust(), keyWait: o.Deadline / 4, tokenFile: o.NodeTokenFile}
	if o.NodeTokenFile == "" {
		secure.CertFile, secure.CertData, secure.KeyFile, secure.KeyData = api.CertFile, api.CertData, api.KeyFile, api.KeyData
		n.anonymous = api.CertFile == "" && len(api.CertData) == 0
	} else if _, err := n.token(); err != nil {
		return nil, err
	}
	n.config = rest.Config{TLSClientConfig: secure, UserAgent: api.UserAgent}
	if _, err := n.loadTLS(); err != nil {
		return nil, err
	}
	return n, nil
}

// loadTLS reads the authority's file, which may have been replaced.
func (n *nodes) loadTLS() (*tls.Config, error) {
	secure, err := rest.TLSConfigFor(&n.config)
	if err != nil {
		return nil, fmt.Errorf("load the certificates for reaching nodes (--node-ca-file): %w", err)
	}
	return cmp.Or(secure, &tls.Config{}), nil
}

// token is read each time, since a projected one is replaced before it expires.
func (n *nodes) token() (string, error) {
	token, err := os.ReadFile(n.tokenFile)
	if err != nil {
		return "", fmt.Errorf("--node-token-file: %w", err)
	}
	return strings.TrimSpace(string(token)), nil
}

// cheapest ranks pods by what their probes say now. It returns a ranking along
// with an error if some gave no cost: those may be the busiest, and are left out.
func (n *nodes) cheapest(ctx context.Context, pods []*v1.Pod) ([]string, error) {
	if n.anonymous {
		return nil, errors.New("the webhook has neither --node-token-file nor a client certificate with which to ask nodes")
	}
	secure, err := n.loadTLS()
	if err != nil {
		return nil, err
	}
	byNode := map[string][]*v1.Pod{}
	for _, pod := range pods {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	var mu sync.Mutex
	readings := map[*v1.Pod]costapi.Reading{}
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(8 * parallel) // most of each call is spent waiting for probes
	for node, its := range byNode {
		asking.Go(func() error {
			answer, err := n.ask(ctx, secure, node, its)
			if err != nil {
				return fmt.Errorf("ask node %s for costs: %w", node, err)
			}
			mu.Lock()
			defer mu.Unlock()
			for i, pod := range its {
				readings[pod] = answer.Pods[i]
			}
			return nil
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	return byCost(pods, readings)
}

func byCost(pods []*v1.Pod, readings map[*v1.Pod]costapi.Reading) (ranking []string, err error) {
	var known, unknown []*v1.Pod
	for _, pod := range pods {
		if r := readings[pod]; r.Cost != nil && r.UID == pod.UID {
			known = append(known, pod)
		} else {
			unknown = append(unknown, pod)
		}
	}
	slices.SortStableFunc(known, func(a, b *v1.Pod) int { return cmp.Compare(*readings[a].Cost, *readings[b].Cost) })
	if len(unknown) > 0 {
		why := cmp.Or(readings[unknown[0]].Error, "the node has another pod of that name")
		err = fmt.Errorf("no cost came from %s (%s: %s)", some(namesOf(unknown)), unknown[0].Name, why)
	}
	return namesOf(known), err
}

func (n *nodes) ask(ctx context.Context, secure *tls.Config, name string, pods []*v1.Pod) (costapi.Answer, error) {
	node, err := n.api.Get(ctx, name, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return costapi.Answer{}, err
	}
	answer, err := n.request(ctx, secure, node, pods)
	if errors.Is(err, errOtherKey) {
		// A node whose files were replaced may have noticed only at this handshake.
		if newer := n.awaitNewKey(ctx, node); newer != nil {
			return n.request(ctx, secure, newer, pods)
		}
	}
	return answer, err
}

// awaitNewKey returns the Node once it publishes another key, or nil if it does not in time.
func (n *nodes) awaitNewKey(ctx context.Context, old *v1.Node) *v1.Node {
	ctx, cancel := context.WithTimeout(ctx, n.keyWait)
	defer cancel()
	for backoff.Sleep(ctx, keyPoll) {
		node, err := n.api.Get(ctx, old.Name, metav1.GetOptions{})
		if err == nil && node.Annotations[costapi.ServingKey] != old.Annotations[costapi.ServingKey] {
			return node
		}
	}
	return nil
}

func (n *nodes) request(ctx context.Context, secure *tls.Config, node *v1.Node, pods []*v1.Pod) (answer costapi.Answer, err error) {
	address, err := addressOf(node)
	if err != nil {
		return answer, err
	}
	query := url.Values{"namespace": {pods[0].Namespace}, "pod": namesOf(pods)}
	target := url.URL{Scheme: "https", Host: address, Path: costapi.Path, RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return answer, err
	}
	req.Header.Set("User-Agent", n.config.UserAgent)
	if n.tokenFile != "" {
		token, err := n.token()
		if err != nil {
			return answer, err
		}
		req.Header.Set("Authorization", "Bearer "+token)
	}
	// No connection is kept: it was verified for this Node as it is now.
	transport := &http.Transport{
		TLSClientConfig:   n.trust.tlsFor(secure, target.Hostname(), node.Annotations[costapi.ServingKey]),
		DisableKeepAlives: true,
	}
	defer transport.CloseIdleConnections() // which also ends a handshake that has outlasted the request
	resp, err := transport.RoundTrip(req)  // a transport follows no redirect
	if err != nil {
		return answer, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the node answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxAnswer)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the node's answer: %w", err)
	}
	if len(answer.Pods) != len(pods) {
		return answer, fmt.Errorf("the node answered for %d pods of %d", len(answer.Pods), len(pods))
	}
	return answer, nil
}

func addressOf(node *v1.Node) (string, error) {
	port := strconv.Itoa(int(cmp.Or(node.Status.DaemonEndpoints.KubeletEndpoint.Port, 10250)))
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if address.Type == kind {
				return net.JoinHostPort(address.Address, port), nil
			}
		}
	}
	return "", errors.New("the node reports no IP address")
}
