//go:build linux

package producer_test

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/envfile"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
)

func TestUpRecordsDevicesProcessesAndFaults(t *testing.T) {
	t.Parallel()
	pid := sleeper(t, "GPUYARD_GRANT_ID=g1", "GPUYARD_JOB_ID=j1")
	busy := fakenvml.GPU{Processes: []fakenvml.Process{{PID: pid, Memory: 3 << 30, Utilization: 40}}}
	lib := fakenvml.New(t, busy, fakenvml.GPU{})

	dir := t.TempDir()
	args := []string{"up", "--dir", dir, "--database-url", testkit.Database(t), "--node", "n1", "--interval", "100ms"}
	testkit.Start(t, append(args, lib.Flags()...)...)

	envFile := filepath.Join(dir, "env")
	var env map[string]string
	testkit.Await(t, func() (err error) {
		env, err = envfile.Load(envFile)
		return err
	})
	url := env["GPUYARD_DATABASE_URL"]

	testkit.AwaitValue(t, "0 40 3221225472 f,1 0 0 f", url, `
		SELECT coalesce(string_agg(DISTINCT concat_ws(' ',
			device_index, utilization_percent, memory_used_bytes, simulated), ','), '')
		FROM gpuyard.gpu_samples`)

	me, err := user.Current()
	require.NoError(t, err)
	wantProcess := fmt.Sprintf("n1/%s %d run:%s/j1 %[3]s sleep g1 3221225472 40", fakenvml.UUID(0), pid, me.Username)
	testkit.AwaitValue(t, wantProcess, url, `
		SELECT coalesce(string_agg(DISTINCT concat_ws(' ',
			gpu_id, process_id, workload, user_name, program, grant_id, memory_used_bytes, utilization_percent), ','), '')
		FROM gpuyard.process_samples`)

	lib.Update(func(s *fakenvml.State) {
		s.GPUs[1].XIDs = []int{79}
		s.GPUs[1].Error = fakenvml.GPUIsLost
	})
	testkit.AwaitValue(t, "lost hardware,xid 79 hardware", url, `
		SELECT coalesce(string_agg(concat_ws(' ', kind, code, class), ',' ORDER BY kind), '')
		FROM gpuyard.gpu_faults WHERE gpu_id = $1`, "n1/"+fakenvml.UUID(1))

	// The doctor gets a library of its own, with no lost card, and finds the deployment through the env file.
	healthy := fakenvml.New(t, fakenvml.GPU{})
	report := testkit.Output(t, "doctor", "--env-file", envFile, "--node", "n1",
		"--nvml-library", healthy.Path, "--sysfs-root", t.TempDir(), "--csv")
	for _, want := range []string{
		"nvidia driver,ok",
		"nats,ok",
		"clock,ok,within a second of NATS",
		"database,ok",
		"clock,ok,within a second of the database",
	} {
		assert.Contains(t, report, want)
	}
}

var lastTick = regexp.MustCompile(`\ngpuyard_producer_last_measurement_timestamp_seconds\S* (\S+)`)

// awaitTick waits until the metrics show a tick later than after, and returns its time.
func awaitTick(t *testing.T, address string, after time.Time) (tick time.Time) {
	testkit.Await(t, func() error {
		page, err := get(address, "/metrics")
		if match := lastTick.FindStringSubmatch(page); match != nil {
			seconds, _ := strconv.ParseFloat(match[1], 64)
			tick = time.UnixMicro(int64(seconds * 1e6))
			if tick.After(after) {
				return nil
			}
		}
		return errors.Join(err, errors.New("no such tick yet"))
	})
	return tick
}

// awaitTicksFor waits until the producer has gone on measuring for a span of time, and returns its last tick.
func awaitTicksFor(t *testing.T, address string, span time.Duration) time.Time {
	tick := awaitTick(t, address, time.Now())
	end := tick.Add(span)
	for tick.Before(end) {
		tick = awaitTick(t, address, tick)
	}
	return tick
}

// logXID appends an XID of the first card to a kernel log. Its code also serves as its sequence number and uptime.
func logXID(t *testing.T, path string, code int, text string) {
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	require.NoError(t, err)
	defer log.Close()

	_, err = fmt.Fprintf(log, "3,%[1]d,%[1]d000000,-;NVRM: Xid (PCI:0000:10:00): %[1]d, pid=1, %[2]s\n", code, text)
	require.NoError(t, err)
}

// awaitSpooled waits until a file of the spool holds the text.
func awaitSpooled(t *testing.T, spoolDir, text string) {
	testkit.Await(t, func() error {
		paths, _ := filepath.Glob(filepath.Join(spoolDir, "*"))
		for _, path := range paths {
			content, _ := os.ReadFile(path)
			if strings.Contains(string(content), text) {
				return nil
			}
		}
		return fmt.Errorf("the spool does not hold %q yet", text)
	})
}

// OUTAGE=1m makes the outage as long as a real one.
func TestAnOutageAndAKillLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	outage := setting(t, "OUTAGE", 2*time.Second)
	nats := testkit.NATS(t)
	url := testkit.Database(t)
	testkit.Output(t, "db", "migrate", "--database-url", url)
	testkit.Start(t, "recorder", "--nats-url", nats.URL, "--database-url", url)

	address := testkit.FreeAddress(t)
	log := filepath.Join(t.TempDir(), "kern.log")
	spoolDir := t.TempDir()
	args := slices.Concat([]string{"producer"}, fakenvml.New(t, fakenvml.GPU{}).Flags(), []string{
		"--nats-url", nats.URL,
		"--interval", "100ms",
		"--spool-dir", spoolDir,
		"--metrics-listen", address,
		"--kernel-log", log,
	})
	first := testkit.Start(t, args...)
	testkit.AwaitValue(t, true, url, "SELECT count(*) > 2 FROM gpuyard.gpu_samples")

	nats.Stop()
	logXID(t, log, 31, "MMU Fault")
	spooled := awaitTicksFor(t, address, outage/2)

	// Events enter the spool in order, so once a later fault is there, that tick is too.
	logXID(t, log, 43, "the last before the kill")
	awaitSpooled(t, spoolDir, "the last before the kill")
	first.Kill()

	testkit.Start(t, args...)
	resumed := awaitTick(t, address, time.Now())
	awaitTicksFor(t, address, outage/2)

	// A sample and a fault from after the outage show that the spool has been emptied into both streams.
	nats.Start()
	logXID(t, log, 45, "the first after the outage")
	testkit.AwaitValue(t, true, url, "SELECT count(*) > 0 FROM gpuyard.gpu_faults WHERE code = 45")
	testkit.AwaitValue(t, true, url, "SELECT max(time) > $1 FROM gpuyard.gpu_samples", time.Now())

	// Each sample says how long ago the one before it was, so a missing sample shows as a break. Only the restart may
	// make one. A sample that was on its way to the recorder when NATS stopped is stored last, when it is redelivered.
	const breaks = `
		SELECT count(*)
		FROM (SELECT time, interval_ms, lag(time) OVER (ORDER BY time) AS before FROM gpuyard.gpu_samples) s
		WHERE abs(extract(epoch FROM time - before) * 1000 - interval_ms) > 20 AND NOT (before >= $1 AND time <= $2)`
	testkit.AwaitValue(t, int64(0), url, breaks, spooled.Add(-time.Millisecond), resumed.Add(time.Millisecond))

	testkit.AwaitValue(t, "31,43,45", url, "SELECT string_agg(code::text, ',' ORDER BY code) FROM gpuyard.gpu_faults")
	assert.Zero(t, testkit.Value[int64](t, url, "SELECT count(*) - count(DISTINCT time) FROM gpuyard.gpu_samples"))
	assert.Zero(t, testkit.Value[int64](t, url, "SELECT count(*) FROM gpuyard.gaps"))

	t.Log(testkit.Value[string](t, url, `
		SELECT count(*) || ' samples over ' || max(time) - min(time) || '; the longest step is ' || max(step)
		FROM (SELECT time, time - lag(time) OVER (ORDER BY time) AS step FROM gpuyard.gpu_samples) s`))
}

func TestTheChildIsReplacedAndEndsWithItsParent(t *testing.T) {
	t.Parallel()
	lib := fakenvml.New(t, fakenvml.GPU{})
	address := testkit.FreeAddress(t)

	// The long timeout keeps the producer from ending a stuck child itself.
	args := []string{
		"producer", "--nats-url", "none", "--interval", "50ms", "--driver-timeout", "5m", "--metrics-listen", address,
	}
	producer := testkit.Start(t, append(args, lib.Flags()...)...)
	awaitTick(t, address, time.Time{})

	first := children(t, producer.Cmd.Process.Pid)
	require.Len(t, first, 1)
	require.NoError(t, syscall.Kill(first[0], syscall.SIGKILL))

	var second []int
	testkit.Await(t, func() error {
		page, _ := get(address, "/readyz")
		second = children(t, producer.Cmd.Process.Pid)
		if len(second) != 1 || second[0] == first[0] || page != "ready\n" {
			return fmt.Errorf("children %v, and %s", second, page)
		}
		return nil
	})

	child, err := os.FindProcess(second[0])
	require.NoError(t, err)
	t.Cleanup(func() { _ = child.Kill() }) // if the test fails, nothing else ends it

	// The child must notice that its parent has gone even while it is stuck in the driver.
	lib.Update(func(s *fakenvml.State) { s.GPUs[0].Hang = "all" })
	producer.AwaitText("fake NVML: hanging in")
	producer.Kill()

	testkit.Await(t, func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", child.Pid))
		if err == nil && !strings.Contains(string(status), "zombie") {
			return errors.New("the child lives on")
		}
		return nil
	})
}

func TestTwoProducersShareNoSpool(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	state := t.TempDir()

	// A second producer of the same name takes the next default folder.
	for range 2 {
		cmd := testkit.Command(t, "producer", "--source", "sim", "--node", "a b", "--nats-url", nats.URL)
		cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+state)
		testkit.StartCommand(t, cmd).AwaitText("simulated fleet")
	}
	assert.FileExists(t, state+"/gpuyard/spool/a+b+sim+2/cursor")

	// One that is given a folder in use refuses to start.
	inUse := state + "/gpuyard/spool/a+b+sim"
	_, stderr, code := testkit.Run(t, "producer", "--source", "sim", "--nats-url", nats.URL, "--spool-dir", inUse)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "a folder of its own")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	empty := t.TempDir()
	noGPU := []string{"GPUYARD_NATS_URL=none", "GPUYARD_SYSFS_ROOT=" + empty, "GPUYARD_NVML_LIBRARY=" + empty + "/none"}

	for _, c := range []struct {
		args string
		want string
		code int
	}{
		{"producer", "--source sim", 1},
		{"producer --proc-root " + empty + "/none", "mount the host's /proc", 1},
		{"producer --source cuda", "auto, nvml, drm or sim", 2},
		{"producer --interval 0", "above 0", 2},
		{"producer --interval 1ms", "from 10ms", 2},
		{"producer --node a/b", "no slash", 2},
		{"producer --spool-size 1KiB", "at least 64KiB", 2},
		{"producer --source sim --sim-gpus 9999", "--sim-gpus from 1", 2},
		{"doctor", "there is no GPU to measure", 1},
		{"doctor --source sim --nats-url nats://user:hunter2@" + testkit.FreeAddress(t), "fail  nats", 1},
		{"doctor --source sim --database-url postgres://user:hunter2@" + testkit.FreeAddress(t) + "/x", "fail  database", 1},
	} {
		stdout, stderr, code := testkit.Run(t, slices.Concat(noGPU, strings.Fields(c.args))...)

		assert.Equal(t, c.code, code, c.args)
		assert.Contains(t, stdout+stderr, c.want, c.args)
		assert.NotContains(t, stdout+stderr, "hunter2")
	}
}
