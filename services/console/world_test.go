package console_test

import (
	"context"
	"fmt"
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/console"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const gib = 1 << 30

var source = events.NewSource("test")

// site is a running console.
type site struct {
	url  string
	nats *testkit.NATSServer
	ops  *ops.Service
}

// start runs a console over a stream that holds the live events. With no database in config, one is made from both lists.
func start(t testing.TB, config console.Config, past []events.Event, live ...events.Event) site {
	s := site{nats: testkit.NATS(t), ops: ops.New("console")}
	if config.DatabaseURL == "" {
		config.DatabaseURL = recordertest.Database(t, append(past, live...)...)
	}
	config.Bus, config.Log, config.Ops, config.Listen = s.nats.Bus(), testkit.Log(t), s.ops, testkit.FreeAddress(t)
	require.NoError(t, config.Bus.Publish(t.Context(), live...))
	testkit.Go(t, func(ctx context.Context) error { return console.Run(ctx, config) })
	testkit.Await(t, func() error { return s.ops.Ready(t.Context()) })
	s.url = "http://" + config.Listen
	return s
}

// noDatabase is a URL on loopback where nothing listens.
func noDatabase(t testing.TB) string {
	return "postgres://reader:hunter2@" + testkit.FreeAddress(t) + "/gpuyard"
}

type answer struct {
	status int
	header http.Header
	body   string
}

// ask sends a request, and follows no redirect. headers alternate names and values.
func (s site) ask(t testing.TB, method, path, body string, headers ...string) answer {
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (s site) get(t testing.TB, path string, headers ...string) answer {
	return s.ask(t, http.MethodGet, path, "", headers...)
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is what a reader sees, with one space between words.
func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.body, " "))), " ")
}

// shows waits until a page has all the texts, and returns it.
func (s site) shows(t testing.TB, path string, texts ...string) (page answer) {
	t.Helper()
	testkit.Await(t, func() error {
		page = s.get(t, path)
		for _, text := range texts {
			if !strings.Contains(page.text(), text) {
				return fmt.Errorf("%s (%d) lacks %q: %.3000s", path, page.status, text, page.text())
			}
		}
		return nil
	})
	return page
}

// card is one GPU in a test's tick. With a workload, that owner has all of its use.
type card struct {
	percent  *events.Percent
	workload string
	health   events.Health
}

func busy(percent events.Percent, workload string) card {
	return card{percent: &percent, workload: workload, health: events.HealthOK}
}

func tick(node string, at time.Time, interval time.Duration, cards ...card) *events.Measurement {
	m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, at), Node: node}
	for i, c := range cards {
		d := events.Device{
			Vendor: events.VendorNVIDIA, DeviceIdentifier: fmt.Sprint("GPU-", i), GPUID: fmt.Sprint(node, "/GPU-", i), DeviceIndex: new(int64(i)),
			Name: new("Test card"), IntervalMS: new(interval.Milliseconds()), Health: &c.health, ComputeUtilization: c.percent, MemoryTotalBytes: new(int64(80 * gib)),
		}
		if c.workload != "" {
			d.MemoryUsed, d.Allocations = new(events.Bytes(20*gib)), []events.Allocation{{Workload: c.workload, Source: "slurm"}}
			m.Processes = append(m.Processes, events.Process{Vendor: d.Vendor, DeviceIdentifier: d.DeviceIdentifier, GPUID: d.GPUID, ProcessID: 42,
				MemoryUsed: d.MemoryUsed, ComputeUtilization: c.percent, Workload: &c.workload, UserName: &c.workload, Program: &c.workload})
		}
		m.Devices = append(m.Devices, d)
	}
	return m
}

// slow is the interval of the tests' ticks. Three of them outlast any test, so that no reading goes stale in one.
const slow = 5 * time.Minute

// history is a node's ticks for some time, with the last at end.
func history(node string, end time.Time, length time.Duration, cards ...card) (all []events.Event) {
	for at := end.Add(slow - length); !at.After(end); at = at.Add(slow) {
		all = append(all, tick(node, at, slow, cards...))
	}
	return all
}
