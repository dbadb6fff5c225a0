apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
  - name: login
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: ["*.login.test"]
    defaultCacheDuration: 1h
    args: ["*.login.test"]
    env: [{name: PASSWORD, value: from-the-provider}]
  - name: junk
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: ["*.junk.test"]
    defaultCacheDuration: 1h
  - name: hang
    apiVersion: credentialprovider.kubelet.k8s.io/v1
    matchImages: [hang.test]
    defaultCacheDuration: 1h
