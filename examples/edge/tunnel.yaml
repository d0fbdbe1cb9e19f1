# One Service at https://my-app.apps.example.com.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Tunnel
metadata:
  name: my-app
spec:
  protocol: http
  subdomain: my-app
  upstream:
    url: http://site:80
