package admission

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/internal/testkit/fakenvml"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// elevenFree has 11 GiB to grant: 16, less the default headroom and 4.5 in use.
func elevenFree() fakenvml.GPU {
	return fakenvml.GPU{MemoryTotal: 16 * gib, Processes: []fakenvml.Process{{PID: os.Getpid(), Memory: 9 * gib / 2}}}
}

func TestTwentyJobsHoldOneGrantAtATime(t *testing.T) {
	s := newSite(t, elevenFree())
	leader := s.startAdmission()
	s.startAdmission()
	listing := s.awaitListing("rooms", func(grants.Listing) bool { return true })
	require.EqualValues(t, 11*gib, *listing.Rooms[0].FreeBytes)

	var jobs []*testkit.Process
	for range 20 {
		jobs = append(jobs, s.run("--memory 6GiB --wait 10m", "say start; use 6G; sleep 0.1; say end"))
	}

	s.awaitLog(16)
	leader.Stop() // The other replica takes over the queue.
	for _, job := range jobs {
		require.Zero(t, job.Wait(), job.Stderr())
	}
	assert.Equal(t, slices.Repeat([]string{"start", "end"}, 20), s.awaitLog(40))

	// The events agree. A job that ends while no replica answers leaves its grant to expire.
	var held, ended int
	for ended < 20 {
		switch testkit.Receive(t, s.events).Action {
		case events.GrantGranted:
			held++
			require.Equal(t, 1, held)
		case events.GrantReleased, events.GrantExpired:
			held--
			ended++
		}
	}
	s.awaitNoGrants()
}

func TestRunPassesOnStreamsSignalsAndStatus(t *testing.T) {
	s := newSite(t, elevenFree())
	s.startAdmission()

	// Input, output, the grant's variables and the exit status.
	const script = `read -r line; echo "$line $CUDA_VISIBLE_DEVICES {gpus} $GPUYARD_GRANT_BYTES $GPUYARD_GRANT_ID {grant}"; exit 42`
	cmd := s.command(runArgs("--memory 2G", script)...)
	cmd.Stdin = strings.NewReader("typed\n")
	job := testkit.StartCommand(t, cmd)
	assert.Equal(t, 42, job.Wait())
	released := s.awaitEvent(events.GrantReleased)
	want := fmt.Sprintf("typed %[1]s %[1]s 2147483648 %[2]s %[2]s\n", fakenvml.UUID(0), released.GrantID)
	assert.Equal(t, want, job.Stdout())
	assert.EqualValues(t, 42, *released.ExitCode)

	// Signals that the job handles.
	job = s.run("--memory 2G", `trap 'say usr1' USR1; trap 'exit 7' INT; say ready; hold`)
	s.awaitLog(1)
	job.Signal(syscall.SIGUSR1)
	s.awaitLog(2)
	job.Signal(syscall.SIGINT)
	assert.Equal(t, 7, job.Wait())

	// The statuses that a shell gives for a fatal signal, and for a missing program.
	job = s.run("--memory 2G", "say ready; hold")
	s.awaitLog(3)
	assert.Equal(t, 128+int(syscall.SIGTERM), job.Stop())
	assert.Equal(t, 127, s.start("run", "--memory", "2G", "no-such-program", "--memory").Wait())
	s.awaitNoGrants()
}

func TestWaitingRefusalAndCancelling(t *testing.T) {
	s := newSite(t, elevenFree())
	s.startAdmission("--lease", "2s")
	holder := s.run("--memory 6GiB", "say held; hold")
	s.awaitLog(1)

	for flags, want := range map[string]struct {
		status int
		text   string
	}{
		"--memory 6GiB --wait 0":        {75, "has 5 GiB free of 16 GiB (run:"},
		"--memory 6GiB --wait 500ms":    {75, "no grant"},
		"--memory 16GiB":                {1, "can never fit"},
		"--memory 20":                   {2, "add a unit"},
		"--memory 1G --gpus 2 --wait 0": {1, "can never fit"},
	} {
		job := s.run(flags, "say ran")
		assert.Equal(t, want.status, job.Wait(), flags)
		assert.Contains(t, job.Stderr(), want.text)
	}

	first := s.run("--memory 6GiB", "say ran")
	first.AwaitText("place 1 in the queue")
	second := s.run("--memory 6GiB", "say ran")
	second.AwaitText("place 2 in the queue")
	assert.Regexp(t, `(?s),granted,,.*,queued,1,.*,queued,2,`, s.output("queue", "--csv"))

	// One waiter gives up, and the other is cancelled.
	assert.Equal(t, 128+int(syscall.SIGTERM), first.Stop())
	listing := s.awaitListing("one waiter", func(l grants.Listing) bool { return len(l.Waiters) == 1 })
	s.output("queue", "cancel", listing.Waiters[0].GrantID[:12])
	assert.Equal(t, 1, second.Wait())
	assert.Contains(t, second.Stderr(), "cancelled by")

	// An operator cancels a running job through admission.
	s.output("queue", "cancel", "--force", listing.Grants[0].GrantID)
	assert.Equal(t, 128+int(syscall.SIGTERM), holder.Wait())
	assert.Equal(t, []string{"held"}, s.awaitLog(1))
}

func TestDrainsAndFaultsCloseAGPUUntilUndrain(t *testing.T) {
	s := newSite(t, fakenvml.GPU{}, fakenvml.GPU{})
	s.startAdmission()
	assert.Contains(t, s.output("drain", "n1/0", "--reason", "new fan"), "new fan")
	assert.Equal(t, fakenvml.UUID(1)+"\n", s.output(runArgs("--memory 1G", "echo {gpus}")...))

	s.gpus.Update(func(state *fakenvml.State) { state.GPUs[1].XIDs = []int{48} })
	s.awaitListing("the fault", func(l grants.Listing) bool { return l.Rooms[1].Closed != "" })
	job := s.run("--whole", "echo {gpus}")
	job.AwaitText("is closed: faulty")

	s.output("undrain", fakenvml.UUID(1))
	require.Zero(t, job.Wait())
	assert.Equal(t, fakenvml.UUID(1)+"\n", job.Stdout())
}

func TestAJobOutlivesNATSAndAdmission(t *testing.T) {
	s := newSite(t, elevenFree())
	admission := s.startAdmission("--lease", "1s")
	job := s.run("--memory 6GiB", "use 5G; say start; hold; say end")
	s.awaitLog(1)

	admission.Stop()
	s.nats.Stop()
	job.AwaitText("cannot renew the grant")

	s.nats.Start()
	waiter := s.run("--memory 6GiB", "say second")
	waiter.AwaitText("admission does not answer")

	s.startAdmission("--lease", "1s")
	job.AwaitText("renewed the grant again")
	waiter.AwaitText("place 1")

	s.endJobs()
	assert.Zero(t, job.Wait())
	assert.Zero(t, waiter.Wait())
	assert.Equal(t, []string{"start", "end", "second"}, s.awaitLog(3))
}

func TestSQLShowsAskedAgainstPeakUsedAndTheSchedule(t *testing.T) {
	s := newSite(t, fakenvml.GPU{}, fakenvml.GPU{})
	url := testkit.Database(t)
	s.start("recorder", "--database-url", url)
	s.startAdmission()

	file := filepath.Join(s.dir, "job.yaml")
	const plan = "attempt_wide_fixed_bytes: 1GiB\nproducer_occurrences: [{occurrence_id: scan, isolated_peak_bytes: 3GiB}]"
	require.NoError(t, os.WriteFile(file, []byte(plan), 0o600))

	job := s.run("--name scan --priority 2 --gpu 1 --schedule "+file, "use 5G; hold")
	s.awaitEvent(events.GrantExceeded)
	s.endJobs()
	require.Zero(t, job.Wait())
	require.Equal(t, 1, s.run("--memory 1T", "true").Wait())

	testkit.AwaitValue(t, "granted 4 5, exceeded 4 5, released 4 5, refused 1024", url, `
		SELECT coalesce(string_agg(concat_ws(' ', action, grant_bytes >> 30, peak_used_bytes >> 30), ', ' ORDER BY time), '')
		FROM gpuyard.grants`)
	testkit.AwaitValue(t, "scan 2, scan 2, scan 2, 0", url, `
		SELECT string_agg(concat_ws(' ', name, priority), ', ' ORDER BY time) FROM gpuyard.grants`)
	testkit.AwaitValue(t, true, url, `
		SELECT count(*) > 0
		FROM gpuyard.schedules s
		JOIN gpuyard.allocations a USING (grant_id, gpu_id, workload)
		JOIN gpuyard.process_samples p USING (workload, gpu_id)
		WHERE s.device_ordinal = 1
			AND s.complete_peak_bytes = a.allocated_bytes
			AND p.memory_used_bytes = a.peak_used_bytes
			AND a.ended_at IS NOT NULL`)
}

func TestVerifyExitsOneOnAChange(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "job.json")
	const plan = `{"producer_occurrences": [{"occurrence_id": "scan", "isolated_peak_bytes": "2KiB"}]}`
	require.NoError(t, os.WriteFile(file, []byte(plan), 0o600))

	composed := testkit.Output(t, "schedule", "compose", file)
	changed := strings.Replace(composed, "scan", "scam", 1)
	for text, want := range map[string]int{composed: 0, changed: 1} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		_, stderr, status := testkit.Run(t, "schedule", "verify", file)
		assert.Equal(t, want, status, stderr)
	}
}
