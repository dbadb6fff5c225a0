package config

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/resizelet/resizelet/actors/source/static"
)

const headerSetting = "staticPodURLHeader"

// staticURL names no value in an error, since any may be a secret.
func (s *settings) staticURL() static.URL {
	if s.StaticPodURL == "" {
		return static.URL{}
	}
	address, err := url.Parse(s.StaticPodURL)
	s.require(err == nil && address.Host != "" && (address.Scheme == "http" || address.Scheme == "https"), "staticPodURL", "the value is not an http or https URL")
	u := static.URL{Address: s.StaticPodURL, Header: http.Header{}, Period: s.period("httpCheckFrequency", s.HTTPCheckFrequency)}
	for _, name := range slices.Sorted(maps.Keys(s.StaticPodURLHeader)) {
		if !httpguts.ValidHeaderFieldName(name) {
			s.check(headerSetting, errors.New("a name has a character that no header's can have"))
			continue
		}
		for _, value := range s.StaticPodURLHeader[name] {
			value = strings.TrimSpace(value) // a token is often pasted with its line's end
			s.require(httpguts.ValidHeaderFieldValue(value), headerSetting, fmt.Sprintf("a value of %s has a control character", name))
			u.Header.Add(name, value)
		}
	}
	return u
}

// applyHeaderFlags reads the uses of --manifest-url-header, which replace the files' headers.
// The flag parser would quote a bad one.
func (s *settings) applyHeaderFlags(uses []string) {
	if len(uses) == 0 {
		return
	}
	s.StaticPodURLHeader, s.origins[headerSetting] = map[string][]string{}, "--manifest-url-header"
	for _, item := range splitList(strings.Join(uses, ",")) {
		name, value, ok := strings.Cut(item, ":")
		if s.require(ok, headerSetting, "an item is not of the form name:value"); ok {
			name = strings.TrimSpace(name)
			s.StaticPodURLHeader[name] = append(s.StaticPodURLHeader[name], strings.TrimSpace(value))
		}
	}
}

// masked hides the values of a difference in the URL or its headers.
func (d Difference) masked() Difference {
	if strings.HasPrefix(d.Name, "staticPodURL") {
		for _, value := range []*string{&d.Before, &d.After} {
			if *value != "" {
				*value = "<masked>"
			}
		}
	}
	return d
}
