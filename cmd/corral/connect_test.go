package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/testenv"
)

func TestPasswords(t *testing.T) {
	_, server := newCache(t, "--requirepass", "hunter2")
	examine(t, server.Addr, nil).want(exitUnknown, "CORRAL_REDIS_PASSWORD")
	examine(t, "redis://:hunter3@"+server.Addr, nil).want(exitUnknown, "password was refused").lacks("hunter")
	call{
		args: []string{"doctor", "--for=1", "--json"},
		env:  map[string]string{"CORRAL_REDIS_URL": " " + server.Addr + "\n", "CORRAL_REDIS_PASSWORD": "hunter2"},
	}.run(t).want(exitOK, `"verdict": "healthy"`).lacks("hunter")
	corral(t, "inspect", "k", "--redis", "redis://hunter2@"+server.Addr+"/3").want(exitFound, "absent").lacks("hunter")
}

func TestTLS(t *testing.T) {
	identity, port := selfSigned(t), testenv.FreePort(t)
	newCache(t, "--tls-port", port, "--tls-cert-file", identity, "--tls-key-file", identity, "--tls-ca-cert-file", identity)
	addr := "127.0.0.1:" + port
	examine(t, "rediss://"+addr, nil, "--cacert", identity, "--cert", identity).want(exitOK, "HEALTHY")
	corral(t, "inspect", "k", "--redis", addr, "--cacert", identity, "--cert", identity).want(exitFound, "absent")
	examine(t, "rediss://"+addr, nil).want(exitUnknown, "--cacert")
	examine(t, addr, nil).want(exitFound, "it takes rediss://")
}

// selfSigned writes one file that serves as authority, certificate and key, for server and client.
func selfSigned(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	path := filepath.Join(t.TempDir(), "identity.pem")
	must(t, os.WriteFile(path, slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	), 0o600))
	return path
}
