package cluster

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// ECRProvider is AWS's credential provider, for Options.Programs.
const ECRProvider = "ecr-credential-provider"

// ECRImage is the name of an image that the provider is asked for, for Registry.PushAs.
const ECRImage = "123456789012.dkr.ecr.us-east-1.amazonaws.test/app:1"

// ECR is a mock of the one call that ECRProvider makes.
type ECR struct {
	// Flags make an agent use the real provider, which talks to this mock alone and has dummy keys.
	Flags []string
	calls atomic.Int32
}

// StartECR starts a mock that hands out a login. It needs ECRProvider in Options.Programs.
func (e *Env) StartECR(login Login) *ECR {
	e.t.Helper()
	const keyID = "dummy-key"
	mock := &ECR{}
	address := e.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken") || !strings.Contains(r.Header.Get("Authorization"), keyID) {
			http.Error(w, "not a signed GetAuthorizationToken", http.StatusBadRequest)
			return
		}
		mock.calls.Add(1)
		token := base64.StdEncoding.EncodeToString([]byte(login.User + ":" + login.Password))
		w.Header().Set("Content-Type", "application/x-amz-json-1.1")
		_, _ = fmt.Fprintf(w, `{"authorizationData": [{"authorizationToken": %q, "expiresAt": %d}]}`, token, time.Now().Add(12*time.Hour).Unix())
	}))
	config := e.WriteFile("providers.yaml", fmt.Appendf(nil, `
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: %s
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  matchImages: ["*.dkr.ecr.*.amazonaws.test"]
  defaultCacheDuration: 0s
  env:
  - {name: AWS_ENDPOINT_URL, value: "http://%s"}
  - {name: AWS_REGION, value: us-east-1}
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
  - {name: AWS_ACCESS_KEY_ID, value: %s}
  - {name: AWS_SECRET_ACCESS_KEY, value: dummy-secret}
  - {name: AWS_CONFIG_FILE, value: /dev/null}
  - {name: AWS_SHARED_CREDENTIALS_FILE, value: /dev/null}
`, ECRProvider, address, keyID))
	if e.options.Guest {
		e.Must(e.Guest.Copy(e.waitContext(), Dir, Dir, strings.TrimPrefix(config, Dir+"/"), "bin/"+ECRProvider))
	}
	mock.Flags = []string{"--image-credential-provider-config=" + config, "--image-credential-provider-bin-dir=" + binDir}
	return mock
}

// Calls counts the logins that have been handed out.
func (m *ECR) Calls() int { return int(m.calls.Load()) }
