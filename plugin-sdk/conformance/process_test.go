package conformance_test

import (
	"bufio"
	"crypto/tls"
	"debug/elf"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/conformance"
	h "github.com/volumecontrollermanager/volume-controller-manager/test/harness"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// serveWithLaxTLS makes the SDK serve plain text, behind a TLS server that does not verify its clients.
func serveWithLaxTLS(needsSomeCertificate bool) {
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
	handshakes, handshakeWriter, pipeErr := os.Pipe()
	if err != nil || pipeErr != nil || os.Unsetenv("PLUGIN_CLIENT_CERT") != nil {
		log.Fatal(err, pipeErr)
	}
	certificate := must(tls.X509KeyPair(certPEM, keyPEM))
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2"}}
	if needsSomeCertificate {
		config.ClientAuth = tls.RequireAnyClientCert
	}
	stdout := os.Stdout
	os.Stdout = handshakeWriter
	go func() {
		plain := strings.Split(must(bufio.NewReader(handshakes).ReadString('\n')), "|")[3]
		front := must(tls.Listen("unix", filepath.Join(filepath.Dir(plain), "tls"), config))
		encoded := base64.RawStdEncoding.EncodeToString(certificate.Certificate[0])
		fmt.Fprintf(stdout, "1|1|unix|%s|grpc|%s\n", front.Addr(), encoded)
		for {
			client := must(front.Accept())
			server, err := net.Dial("unix", plain)
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(server, client) }()
			go func() {
				_, _ = io.Copy(client, server)
				_ = client.Close()
			}()
		}
	}()
}

func TestAProviderThatTakesAnyClientCertificateFails(t *testing.T) {
	t.Parallel()
	report := conformance.Run(t.Context(), withoutOutage(options(t, "any certificate")))
	wantOnly(t, report, conformance.Fail, "client certificate", "any certificate")
}

func TestABinaryThatNeedsLibcOrAnInterpreterGetsAWarning(t *testing.T) {
	t.Parallel()
	// The suite reads only the program headers, so these files have nothing else.
	program := func(segment elf.ProgType) string {
		header := elf.Header64{Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
		copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
		data := must(binary.Append(nil, binary.LittleEndian, header))
		return string(must(binary.Append(data, binary.LittleEndian, elf.Prog64{Type: uint32(segment)})))
	}
	for content, want := range map[string]string{
		program(elf.PT_LOAD):   "",
		program(elf.PT_INTERP): "CGO_ENABLED=0",
		"#!/bin/sh\n":          "it is a script",
	} {
		err := conformance.CheckStatic(h.WriteFile(t, "provider", content))
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want the warning %q", err, want)
		}
	}
}
