package nodeapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

func (s *Server) pods(w http.ResponseWriter, _ *http.Request) error {
	list := v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []v1.Pod{}}
	for _, p := range s.opts.Pods.All() {
		list.Items = append(list.Items, *p.Pod)
	}
	slices.SortFunc(list.Items, func(a, b v1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return writeJSON(w, &list)
}

const masked = "<masked>"

func (s *Server) configz(w http.ResponseWriter, _ *http.Request) error {
	config := s.opts.InForce().DeepCopy()
	for name := range config.StaticPodURLHeader {
		config.StaticPodURLHeader[name] = []string{masked} // usually credentials
	}
	config.StaticPodURL = withoutCredentials(config.StaticPodURL)
	return writeJSON(w, map[string]*kubeletconfig.KubeletConfiguration{"kubeletconfig": config})
}

// withoutCredentials masks a URL that has a login, or a query, which may hold a token.
func withoutCredentials(address string) string {
	if u, err := url.Parse(address); err != nil || u.User != nil || u.RawQuery != "" {
		return masked
	}
	return address
}

func writeJSON[T any](w http.ResponseWriter, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // fails only if the caller has gone
	return nil
}
