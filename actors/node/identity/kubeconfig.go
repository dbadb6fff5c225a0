package identity

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// loadKubeconfig reads that one file. Unlike client-go's usual loader it never
// falls back on the environment's credentials.
func loadKubeconfig(path string) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig %s: %w", path, err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("the kubeconfig %s names no cluster", path)
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig %s: %w", path, err)
	}
	return config, nil
}

// clientPEM returns config's client certificate and key, or nils if it has none.
func clientPEM(config *rest.Config) (cert, key []byte, err error) {
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, nil, fmt.Errorf("read the client certificate: %w", err)
	}
	if len(config.CertData) == 0 {
		return nil, nil, nil
	}
	return config.CertData, config.KeyData, nil
}

// checkCertificate says why config has no client certificate worth keeping.
func checkCertificate(config *rest.Config, now time.Time) error {
	cert, key, err := clientPEM(config)
	if err != nil {
		return err
	}
	if cert == nil {
		return errors.New("the kubeconfig has no client certificate")
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("read the client certificate: %w", err)
	}
	if now.After(pair.Leaf.NotAfter) {
		return fmt.Errorf("the client certificate expired at %s", pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}

// writeKubeconfig writes a kubeconfig for cluster's server, with the certificate
// and key in pemFile. Nothing of cluster's own credentials goes into it.
func writeKubeconfig(path string, cluster *rest.Config, pemFile string) error {
	server := &clientcmdapi.Cluster{
		Server:                   cluster.Host,
		TLSServerName:            cluster.ServerName,
		InsecureSkipTLSVerify:    cluster.Insecure,
		CertificateAuthority:     cluster.CAFile,
		CertificateAuthorityData: cluster.CAData,
	}
	if cluster.Proxy != nil {
		// A kubeconfig's proxy is the same for every request.
		if proxy, err := cluster.Proxy(nil); err == nil && proxy != nil {
			server.ProxyURL = proxy.String()
		}
	}
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"default-cluster": server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default-auth": {ClientCertificate: pemFile, ClientKey: pemFile}},
		Contexts:       map[string]*clientcmdapi.Context{"default-context": {Cluster: "default-cluster", AuthInfo: "default-auth", Namespace: "default"}},
		CurrentContext: "default-context",
	})
	if err == nil {
		err = replaceFile(path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the kubeconfig %s: %w", path, err)
	}
	return nil
}

// replaceFile leaves either the old content or the new, whenever it is cut short.
func replaceFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// renameio.WriteFile would keep the old file's mode, which may be too wide for a key.
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.CloseAtomicallyReplace()
	}
	return errors.Join(err, file.Cleanup())
}
