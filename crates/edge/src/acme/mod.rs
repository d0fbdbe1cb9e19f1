//! Certificates by ACME, and the DNS check.
