# Holds the name for this namespace, even after the Domain is deleted. Its status lists the DNS records to create.
apiVersion: smartnat.aureacentral.com/v1alpha1
kind: Domain
metadata:
  name: www-example-com
spec:
  domain: www.example.com
  reclaimPolicy: Retain
