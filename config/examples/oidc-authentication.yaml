# Accepts ID tokens from an OpenID Connect provider. For a private CA, add certificateAuthority beside url.
apiVersion: kubeturn.dev/v1alpha1
kind: ClusterConfig
metadata:
  name: cluster
spec:
  apiServer:
    files:
    - name: authentication.yaml
      flag: authentication-config
      content: |
        apiVersion: apiserver.config.k8s.io/v1beta1
        kind: AuthenticationConfiguration
        jwt:
        - issuer:
            url: https://id.example.com
            audiences: [kubernetes]
          claimMappings:
            username: {claim: sub, prefix: "oidc:"}
            groups: {claim: groups, prefix: "oidc:"}
