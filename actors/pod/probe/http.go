package probe

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const maxRedirects = 10

// transports make a new connection for each request, and ignore any proxy in
// the daemon's environment.
type transports struct{ http1, http2 *http.Transport }

func newTransports() transports {
	build := func(cleartextHTTP2 bool) *http.Transport {
		var protocols http.Protocols
		protocols.SetHTTP1(!cleartextHTTP2)
		protocols.SetHTTP2(true)
		protocols.SetUnencryptedHTTP2(cleartextHTTP2)
		return &http.Transport{
			DialContext: dial, TLSClientConfig: unverified(), Protocols: &protocols,
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		}
	}
	return transports{http1: build(false), http2: build(true)}
}

// client follows redirects on the same host only, so that a pod cannot send the
// node to fetch from elsewhere.
func (t transports) client(action *v1.HTTPGetAction) *http.Client {
	transport := t.http1
	if ptr.Deref(action.Protocol, v1.HTTPProtocolHTTP1) == v1.HTTPProtocolHTTP2 {
		transport = t.http2
	}
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if next.URL.Hostname() != before[0].URL.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(before) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}}
}

func newRequest(ctx context.Context, t Target, action *v1.HTTPGetAction, userAgent string) (*http.Request, error) {
	addr, err := address(t, action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	// The path may carry a query, but has no say in where the request goes.
	written, err := url.Parse(action.Path)
	if err != nil {
		written = &url.URL{Path: action.Path}
	}
	target := url.URL{
		Scheme: strings.ToLower(string(cmp.Or(action.Scheme, v1.URISchemeHTTP))), Host: addr,
		Path: written.Path, RawPath: written.RawPath, RawQuery: written.RawQuery,
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	for _, header := range action.HTTPHeaders {
		req.Header.Add(header.Name, header.Value)
	}
	for name, usual := range map[string]string{"User-Agent": userAgent, "Accept": "*/*"} {
		if _, set := req.Header[name]; !set {
			req.Header.Set(name, usual)
		}
	}
	// An empty value asks for no such header. net/http sees to User-Agent.
	if req.Header.Get("Accept") == "" {
		req.Header.Del("Accept")
	}
	req.Host = req.Header.Get("Host")
	return req, nil
}

func (p *Prober) askHTTP(ctx context.Context, t Target, action *v1.HTTPGetAction) (answer, error) {
	req, err := newRequest(ctx, t, action, "kube-probe/"+p.opts.Version)
	if err != nil {
		return answer{}, err
	}
	code, body, err := fetch(p.transports.client(action), req)
	switch {
	case ourFault(err):
		return answer{}, err
	case err != nil:
		return unhealthy("%s", clip([]byte(err.Error()))), nil
	case code < http.StatusOK || code >= http.StatusBadRequest:
		// The body stays out of the event: error pages give things away.
		return unhealthy("HTTP probe failed with statuscode: %d", code), nil
	case code >= http.StatusMultipleChoices:
		return answer{healthy: true, message: "Probe terminated redirects, Response body: " + string(body)}, nil
	}
	return answer{healthy: true}, nil
}

// fetch returns a response's status and the start of its body.
func fetch(client *http.Client, req *http.Request) (int, []byte, error) {
	resp, err := client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, outputLimit))
	return resp.StatusCode, body, err
}
