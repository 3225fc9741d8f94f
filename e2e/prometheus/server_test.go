package prometheus

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// server is a running Prometheus or VictoriaMetrics.
type server struct {
	t testing.TB
	// url is what comes before /api/v1.
	url string
	// password is that of the user "reader", if the server asks for one.
	password string
	// flushPath makes what was written visible, on a server that needs that.
	flushPath string
}

// startPrometheus starts a server that is reached under a path, as behind an ingress.
func startPrometheus(t testing.TB, config string, flags ...string) server {
	dir := t.TempDir()
	configPath := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(configPath, []byte(config), 0o600))

	address := testkit.FreeAddress(t)
	s := server{t: t, url: "http://" + address + "/prometheus"}
	s.start("prometheus", "/-/ready", append(flags,
		"--config.file="+configPath,
		"--storage.tsdb.path="+filepath.Join(dir, "data"),
		"--web.listen-address="+address,
		"--web.external-url="+s.url,
		"--web.enable-remote-write-receiver",
	))
	return s
}

// startVictoriaMetrics starts a server that asks for a password, under the path that a cluster has.
func startVictoriaMetrics(t testing.TB, flags ...string) server {
	const prefix = "/select/0/prometheus"
	address := testkit.FreeAddress(t)

	s := server{t: t, url: "http://" + address + prefix, password: "p@ss/w#rd", flushPath: "/internal/force_flush"}
	s.start("victoria-metrics", "/health", append(flags,
		"-storageDataPath="+t.TempDir(),
		"-retentionPeriod=50y",
		"-httpListenAddr="+address,
		"-http.pathPrefix="+prefix,
		"-httpAuth.username=reader",
		"-httpAuth.password="+s.password,
	))
	return s
}

func (s server) start(program, readyPath string, flags []string) {
	_, missing := exec.LookPath(program)
	testkit.Need(s.t, program, missing)

	testkit.StartCommand(s.t, exec.Command(program, flags...))
	testkit.Await(s.t, func() error {
		_, err := s.call(http.MethodGet, readyPath, nil)
		return err
	})
}

func (s server) call(method, path string, body []byte) (string, error) {
	request, err := http.NewRequest(method, s.url+path, bytes.NewReader(body))
	require.NoError(s.t, err)
	request.SetBasicAuth("reader", s.password)

	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()

	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return string(text), err
}

// importArgs returns the command line that imports from the server, for testkit.Command.
func (s server) importArgs(env string, flags ...string) []string {
	args := []string{env, "import", "--prometheus", s.url}
	if s.password != "" {
		args = slices.Concat([]string{"GPUYARD_PROMETHEUS_PASSWORD=" + s.password}, args, []string{"--prometheus-user", "reader"})
	}
	return append(args, flags...)
}

// labels are those of a series, without its name.
type labels map[string]string

// with returns a copy that has more labels, given as names and values in turn.
func (l labels) with(pairs ...string) labels {
	more := maps.Clone(l)
	for pair := range slices.Chunk(pairs, 2) {
		more[pair[0]] = pair[1]
	}
	return more
}

// stale is the value with which a scraper marks a series that has ended.
var stale = math.Float64frombits(0x7ff0000000000002)

// samples gathers a request of the remote-write protocol. It holds each series' encoded samples by its encoded labels.
type samples map[string][]byte

// add appends values to a series, one for each step from a time on.
func (s samples) add(name string, l labels, from time.Time, step time.Duration, values ...float64) {
	l = l.with("__name__", name)

	var key []byte
	for _, name := range slices.Sorted(maps.Keys(l)) {
		key = appendField(key, 1, appendField(appendField(nil, 1, []byte(name)), 2, []byte(l[name])))
	}

	encoded := s[string(key)]
	for i, value := range values {
		sample := protowire.AppendFixed64(protowire.AppendTag(nil, 1, protowire.Fixed64Type), math.Float64bits(value))
		sample = protowire.AppendTag(sample, 2, protowire.VarintType)
		sample = protowire.AppendVarint(sample, uint64(from.Add(time.Duration(i)*step).UnixMilli()))
		encoded = appendField(encoded, 2, sample)
	}
	s[string(key)] = encoded
}

func appendField(message []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
}

// write stores samples. Prometheus takes none that is an hour older than its newest.
func (s server) write(all samples) {
	var request []byte
	for key, encoded := range all {
		request = appendField(request, 1, append([]byte(key), encoded...))
	}

	_, err := s.call(http.MethodPost, "/api/v1/write", snappy.Encode(nil, request))
	require.NoError(s.t, err)
}

// flush has the server show what was written.
func (s server) flush() {
	if s.flushPath != "" {
		_, err := s.call(http.MethodGet, s.flushPath, nil)
		require.NoError(s.t, err)
	}
}
