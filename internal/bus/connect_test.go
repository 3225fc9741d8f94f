package bus_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestRedactLeavesNoCredentials(t *testing.T) {
	for urls, want := range map[string]string{
		"":                                   "",
		"nats://a:1,b:2":                     "nats://a:1,b:2",
		"u:secret@a:1":                       "nats://a:1",
		"nats://secret@a:1":                  "nats://a:1",
		"tls://u:secret@a:1, tls://u:s@b:2":  "tls://a:1, tls://b:2",
		"nats://u:se,cr@et/x://y@a:1":        "nats://a:1",
		"nats://u:secret@a:1,nats://b:2,c:3": "nats://a:1,nats://b:2,c:3",
	} {
		assert.Equal(t, want, bus.Redact(urls))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tempFile writes the text to a new file, and returns its path.
func tempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func tryConnect(o bus.Options) error {
	b, err := bus.Connect(o)
	if err == nil {
		b.Close()
	}
	return err
}

func TestARefusalNamesItsCauseAndNoSecret(t *testing.T) {
	t.Parallel()
	secrets := must(access.Ensure(t.TempDir()))
	stranger := must(access.Ensure(t.TempDir()))
	n := must(stack.StartNATS(stack.NATSConfig{Dir: t.TempDir(), Secrets: secrets}))
	t.Cleanup(n.Stop)

	url := secrets.URL(access.User, "tls", n.Address())
	ca := tempFile(t, secrets.Authority.Certificate)
	require.NoError(t, tryConnect(bus.Options{URL: url, CA: ca, TLSName: access.ServerName}))

	wrong := stranger.URL(access.User, "nats", n.Address())
	for _, c := range []struct {
		want string
		bus.Options
	}{
		{"check the user and password", bus.Options{URL: wrong}},
		{"check the user and password", bus.Options{URL: n.Address()}},
		{"--nats-ca", bus.Options{URL: url}},
		{"--nats-ca", bus.Options{URL: url, CA: tempFile(t, stranger.Authority.Certificate)}},
		{"--nats-tls-name", bus.Options{URL: url, CA: ca, TLSName: "other"}},
		{"turn TLS on", bus.Options{URL: testkit.NATS(t).URL, CA: ca}},
		{"no such file", bus.Options{URL: url, Creds: ca + ".missing", Background: true}},
		{"both --nats-cert and --nats-key", bus.Options{URL: url, Cert: ca}},
		{"malformed", bus.Options{URL: wrong + "x"}},
	} {
		err := tryConnect(c.Options)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), secrets.Get("user"))
		assert.NotContains(t, err.Error(), stranger.Get("user"))
	}

	service := must(bus.Connect(bus.Options{URL: wrong, Background: true}))
	defer service.Close()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, service.Ready(t.Context()), "check the user and password")
	}, testkit.Patience, 10*time.Millisecond)
}

func TestAnOpenServerStaysOnLoopback(t *testing.T) {
	_, err := stack.StartNATS(stack.NATSConfig{Dir: t.TempDir(), Listen: ":0"})
	require.ErrorContains(t, err, "no passwords")
}

func TestACredentialsFileAndAClientCertificate(t *testing.T) {
	t.Parallel()
	secrets := must(access.Ensure(t.TempDir()))
	pair := must(secrets.ServerCertificate())
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM([]byte(secrets.Authority.Certificate))

	options, creds := operatorMode(t)
	options.TLSConfig = &tls.Config{
		Certificates: []tls.Certificate{must(pair.TLS())},
		ClientCAs:    authorities,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(testkit.Patience))

	all := bus.Options{
		URL:   s.ClientURL(),
		CA:    tempFile(t, secrets.Authority.Certificate),
		Cert:  tempFile(t, pair.Certificate),
		Key:   tempFile(t, pair.Key),
		Creds: creds,
	}
	require.NoError(t, tryConnect(all))

	noCreds := all
	noCreds.Creds = ""
	require.ErrorContains(t, tryConnect(noCreds), "--nats-creds")

	noCertificate := all
	noCertificate.Cert = ""
	noCertificate.Key = ""
	require.Error(t, tryConnect(noCertificate))
}

// operatorMode returns the options of a server that knows users only by their JWTs, and one user's credentials file.
func operatorMode(t *testing.T) (*server.Options, string) {
	operator := must(nkeys.CreateOperator())
	account := must(nkeys.CreateAccount())
	user := must(nkeys.CreateUser())

	operatorJWT := must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator))
	accountJWT := must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))
	userJWT := must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))

	options := &server.Options{}
	require.NoError(t, options.ProcessConfigString(fmt.Sprintf(`
		listen: "127.0.0.1:-1"
		operator: %q
		resolver: MEMORY
		resolver_preload: {%s: %q}
	`, operatorJWT, must(account.PublicKey()), accountJWT)))
	options.NoSigs = true
	options.TLSTimeout = 30

	creds := must(jwt.FormatUserConfig(userJWT, must(user.Seed())))
	return options, tempFile(t, string(creds))
}
