//go:build linux && cgo

package producer_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer"
)

const gib = 1 << 30

// rig is a producer on a machine made of folders, with a JetStream of its own.
type rig struct {
	*testing.T
	producer.Config
	lib          *fakenvml.Library
	nats         *testkit.NATSServer
	measurements <-chan *events.Measurement
	faults       <-chan *events.Fault
	stop         func()
}

func newRig(t *testing.T, gpus ...fakenvml.GPU) *rig {
	return newDriverRig(t, fakenvml.DriverCurrent, fakenvml.State{GPUs: gpus})
}

func newDriverRig(t *testing.T, driver fakenvml.Driver, state fakenvml.State) *rig {
	t.Parallel()
	r := &rig{T: t, lib: fakenvml.NewDriver(t, driver, state), nats: testkit.NATS(t)}
	r.Config = producer.Config{Bus: r.nats.Bus(), Log: testkit.Log(t), Node: "n1", Interval: 25 * time.Millisecond, DriverTimeout: time.Minute,
		NVMLLibrary: r.lib.Path, SysfsRoot: t.TempDir(), ProcRoot: t.TempDir(), SpoolDir: t.TempDir()}
	r.measurements = testkit.Events[*events.Measurement](t, r.Bus, events.TypeMeasurement)
	r.faults = testkit.Events[*events.Fault](t, r.Bus, events.TypeFault)
	r.write(r.ProcRoot, map[string]string{
		"sys/kernel/random/boot_id": "boot-1\n",
		"stat":                      fmt.Sprintf("cpu 0\nbtime %d\n", time.Now().Add(-time.Hour).Unix()),
		"1/root/etc/passwd":         "root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh\nbob:x:1001:1001::/data/users/bob:/bin/sh\n",
		"1/net/fib_trie":            trie("127.0.0.1", "10.0.0.5"),
	})
	return r
}

func (r *rig) start() *rig {
	r.Ops = ops.New("producer")
	config := r.Config
	r.stop = testkit.Go(r.T, func(ctx context.Context) error { return producer.Run(ctx, config) })
	return r
}

// write replaces each file in one step.
func (r *rig) write(root string, files map[string]string) {
	for name, text := range files {
		path, draft := filepath.Join(root, name), filepath.Join(root, "draft")
		require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(r, os.WriteFile(draft, []byte(text), 0o644))
		require.NoError(r, os.Rename(draft, path))
	}
}

func (r *rig) link(pid int, name, target string) {
	path := filepath.Join(r.ProcRoot, fmt.Sprint(pid), name)
	require.NoError(r, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(r, os.Symlink(target, path))
}

type process struct {
	pid, parent, uid, start int
	command, cgroup         string
	env                     []string
	files                   map[string]string
}

func (r *rig) spawn(processes ...process) {
	for _, p := range processes {
		dir := filepath.Join(r.ProcRoot, fmt.Sprint(p.pid))
		r.write(dir, p.files)
		r.write(dir, map[string]string{
			"status":  fmt.Sprintf("Name:\tx\nUid:\t%[1]d\t%[1]d\t%[1]d\t%[1]d\n", p.uid),
			"cgroup":  "0::" + cmp.Or(p.cgroup, "/") + "\n",
			"environ": strings.Join(append(p.env, "HF_TOKEN=hunter2"), "\x00") + "\x00",
		})
		r.write(dir, map[string]string{
			"stat": fmt.Sprintf("%d (%s) S %d%s %d 0 0\n", p.pid, cmp.Or(p.command, "python"), cmp.Or(p.parent, 1), strings.Repeat(" 0", 17), p.start)})
	}
}

func trie(addresses ...string) (text string) {
	for _, address := range addresses {
		text += "     |-- " + address + "\n        /32 host LOCAL\n     |-- 10.0.0.255\n        /32 link BROADCAST\n"
	}
	return "Local:\n" + text
}

// using is a card that these PIDs use.
func using(pids ...int) (gpu fakenvml.GPU) {
	for _, pid := range pids {
		gpu.Processes = append(gpu.Processes, fakenvml.Process{PID: pid, Memory: gib, Utilization: 10})
	}
	return gpu
}

func (r *rig) change(index int, change func(*fakenvml.GPU)) {
	r.lib.Update(func(s *fakenvml.State) { change(&s.GPUs[index]) })
}

func (r *rig) next() *events.Measurement { return testkit.Receive(r.T, r.measurements) }

// until returns the first measurement that passes.
func (r *rig) until(pass func(*events.Measurement) bool) *events.Measurement {
	r.Helper()
	for deadline := time.Now().Add(testkit.Patience); ; {
		m := r.next()
		if pass(m) {
			return m
		}
		require.True(r, time.Now().Before(deadline), "no measurement passed; the last: %s", asJSON(m))
	}
}

// settle returns a measurement whose whole tick, and the tick before it, began after the call.
func (r *rig) settle() *events.Measurement {
	now := time.Now()
	r.until(func(m *events.Measurement) bool { return m.Time().After(now) })
	r.next()
	return r.next()
}

func (r *rig) untilHealth(want ...events.Health) *events.Measurement {
	r.Helper()
	return r.until(func(m *events.Measurement) bool { return fmt.Sprint(healths(m)) == fmt.Sprint(want) })
}

func healths(m *events.Measurement) (list []events.Health) {
	for _, d := range m.Devices {
		list = append(list, *d.Health)
	}
	return list
}

// expectFaults takes the next faults, each as "kind class code gpu".
func (r *rig) expectFaults(want ...string) (faults []*events.Fault) {
	r.Helper()
	var got []string
	for range want {
		f := testkit.Receive(r.T, r.faults)
		faults, got = append(faults, f), append(got, fmt.Sprint(f.Kind, " ", f.Class, " ", show(f.Code), " ", *f.GPUID))
	}
	require.Equal(r, want, got)
	return faults
}

// expectNoFault raises a marker on the first card, which must be the next fault.
func (r *rig) expectNoFault() {
	r.Helper()
	r.settle()
	r.change(0, func(g *fakenvml.GPU) { g.XIDs = append(g.XIDs, 1) })
	r.expectFaults("xid info 1 " + gpuID(0))
}

func gpuID(index int) string { return "n1/" + fakenvml.UUID(index) }

func show[T any](value *T) string {
	if value == nil {
		return "null"
	}
	return fmt.Sprint(*value)
}

func (r *rig) scrape() string {
	page := httptest.NewRecorder()
	ops.Handler(r.Ops).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}
