package access

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// ServerName is in every server's certificate. The authority signs nothing but this deployment's
// servers, so a machine that checks this name may reach them by any address.
const ServerName = "gpuyard.internal"

// KeyPair is a certificate and its private key, in PEM.
type KeyPair struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// TLS parses the pair.
func (p KeyPair) TLS() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
}

// newAuthority makes a certificate authority that lasts 20 years.
func newAuthority() (KeyPair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "gpuyard authority"},
		NotAfter:              time.Now().AddDate(20, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}
	return issue(template, nil)
}

// ServerCertificate issues a certificate for loopback, ServerName and these names or addresses.
// It lasts as long as the authority, since nothing renews it while a server runs.
func (s *Secrets) ServerCertificate(hosts ...string) (KeyPair, error) {
	authority, err := s.Authority.TLS()
	if err != nil {
		return KeyPair{}, fmt.Errorf("read the authority in %s: %w", SecretsFile, err)
	}

	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: ServerName},
		NotAfter: authority.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature,
		// The servers of a cluster are each other's clients.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}

	for _, host := range append([]string{ServerName, "localhost", "127.0.0.1", "::1"}, hosts...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}

	return issue(template, &authority)
}

// issue makes a new key and its certificate. The authority signs it, or the key itself if there is no authority.
func issue(template *x509.Certificate, authority *tls.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}

	template.NotBefore = time.Now().AddDate(0, 0, -7) // a node whose clock is behind must still connect

	parent := template
	signer := crypto.PrivateKey(key)
	if authority != nil {
		parent = authority.Leaf
		signer = authority.PrivateKey
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return KeyPair{}, err
	}

	private, err := x509.MarshalPKCS8PrivateKey(key)
	return KeyPair{Certificate: encodePEM("CERTIFICATE", certificate), Key: encodePEM("PRIVATE KEY", private)}, err
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
