package ucttest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct"
)

// TLSConfig returns a configuration for mutual TLS in either role. It has a new
// self-signed certificate for the hosts, and trusts nothing else.
func TLSConfig(host string, others ...string) *tls.Config {
	public, private, _ := ed25519.GenerateKey(nil) // never fails
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	for _, host := range append([]string{host}, others...) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(leaf)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}},
		RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// LoopbackTLS is [TLSConfig] for this host's own names.
func LoopbackTLS() *tls.Config { return TLSConfig("localhost", "127.0.0.1", "::1") }

func tlsPair(t testing.TB) (dialed, accepted net.Conn) {
	config := LoopbackTLS()
	config.ServerName = "localhost"
	near, far := IPv4.Pair(t)
	accepting := make(chan error)
	go func() {
		var err error
		accepted, err = uct.StartTLS(t.Context(), far, config, false)
		accepting <- err
	}()
	dialed, err := uct.StartTLS(t.Context(), near, config, true)
	must(t, errors.Join(err, <-accepting))
	return dialed, accepted
}
