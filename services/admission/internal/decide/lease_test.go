package decide_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
)

func TestRepeatedCallsChangeNothing(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24)
	y.add("b", 24)
	assert.Equal(t, y.get("a1", 20*gib, anywhere), y.get("a1", 20*gib, anywhere))
	assert.Equal(t, y.ask("b1", 20*gib), y.ask("b1", 20*gib))
	assert.Equal(t, y.release("a1"), y.release("a1"))
	assert.Equal(t, grants.Ended, y.ask("a1", 20*gib, anywhere).State, "a late copy of the request")
	assert.Equal(t, []string{"granted", "refused", "released"}, y.actions("a"))
	assert.Empty(t, y.actions("b"))
}

func TestALapsedGrantStaysWhileItsProcessesMayLive(t *testing.T) {
	for name, hide := range map[string]func(*yard, *events.Measurement){
		"a process is measured": func(y *yard, _ *events.Measurement) { y.use("a", "a1", gib) },
		"the node is silent":    func(y *yard, _ *events.Measurement) { delete(y.nodes, "a") },
		"the GPU is lost":       func(_ *yard, m *events.Measurement) { m.Devices[0].MemoryUsed = nil },
		"processes are unknown": func(_ *yard, m *events.Measurement) {
			m.Processes, m.Devices[0].MemoryUsed = nil, new(events.Bytes(5*gib))
		},
	} {
		y := newYard(t, decide.Settings{})
		m := y.add("a", 11)
		y.get("a1", 6*gib)
		hide(y, m)
		y.pass(lease + time.Second)
		y.pass(time.Hour)
		assert.Equal(t, []string{"granted", "lapsed"}, y.actions("a"), name)
		y.nodes["a"] = m
		y.vacate("a")
		assert.Equal(t, []string{"expired"}, y.actions("a"), name)
		assert.Equal(t, 11*gib, y.free(), name)
	}
}

func TestRenewalsAndOutagesKeepAGrant(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 11)
	y.get("a1", 6*gib)
	for _, keep := range []func(){func() { y.renew("a1") }, y.restart, func() { y.ExtendLeases(y.now) }} {
		y.now = y.now.Add(lease)
		keep()
		y.pass(lease - time.Second)
	}
	assert.Equal(t, []string{"granted"}, y.actions("a"))
	y.pass(2 * time.Second)
	assert.Equal(t, grants.Granted, y.renew("a1").State)
	assert.Equal(t, []string{"lapsed", "renewed"}, y.actions("a"))
}

func TestARunningJobResumesAnExpiredGrantOnlyIfItFits(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 11)
	resume := grants.Renewal{RequestID: "a1", Resume: y.get("a1", 6*gib)}
	y.pass(lease + time.Second)
	y.pass(time.Second)
	require.Equal(t, grants.Expired, y.renew("a1").Cause)
	y.get("b1", 6*gib)
	assert.Equal(t, grants.NoRoom, y.Renew(resume, y.now).Cause)
	y.release("b1")
	y.use("a", "a1", 6*gib)
	assert.Equal(t, grants.Granted, y.Renew(resume, y.now).State, "its own use is no obstacle")
	assert.Equal(t, 5*gib, y.free())
	y.release("a1")
	assert.Equal(t, grants.Released, y.Renew(resume, y.now).Cause)
}

func TestUseAboveAGrantIsReportedAsItGrows(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 80)
	y.get("a1", 8*gib)
	for _, more := range []int64{8, 1, 1, 4} {
		y.use("a", "a1", more*gib)
	}
	y.vacate("a")
	y.release("a1")
	told := y.told("a")
	require.Len(t, told, 4)
	assert.Nil(t, told[0].PeakUsedBytes)
	assert.Equal(t, events.GrantExceeded, told[1].Action)
	assert.Equal(t, "it uses 9 GiB on a/GPU-0, and was granted 8 GiB", told[1].Reason)
	assert.Equal(t, events.GrantExceeded, told[2].Action)
	assert.Equal(t, 14*gib, *told[3].PeakUsedBytes)
}

func TestAReservationPassesToItsFirstAdopter(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24, 24)
	id := y.get("p1", 6*gib, func(r *grants.Request) {
		r.GPUIDs, r.MigrationID, r.LeaseMS = []string{"a/1"}, "m", time.Hour.Milliseconds()
	}).GrantID
	adopt := func(requestID, grantID string) grants.Decision {
		return y.Adopt(grants.Adoption{RequestID: requestID, GrantID: grantID}, y.now)
	}
	adopted := adopt("job", id)
	assert.Equal(t, []string{"a/GPU-1"}, adopted.Grant.GPUIDs())
	assert.Equal(t, lease.Milliseconds(), adopted.Grant.LeaseMS)
	assert.Equal(t, adopted, adopt("job", id))
	assert.Equal(t, grants.NotHolder, adopt("rival", id).Cause)
	assert.Equal(t, grants.NotHolder, adopt("rival", y.get("b1", gib).GrantID).Cause, "an ordinary grant")
	assert.Equal(t, grants.NotHolder, y.release("p1").Cause)
	assert.Equal(t, grants.NotHolder, y.Release(grants.Release{RequestID: id, GrantID: id}, y.now).Cause, "the public id proves nothing")
	assert.Equal(t, grants.Released, y.Release(grants.Release{RequestID: "job", GrantID: id}, y.now).Cause)
}

func TestDrainOutlastsARestart(t *testing.T) {
	y := newYard(t, decide.Settings{})
	y.add("a", 24)
	y.add("b", 24)
	steer := func(gpu string) grants.DrainRequest {
		return grants.DrainRequest{GPU: gpu, UserName: "ops", Reason: "fan"}
	}
	assert.Contains(t, y.Drain(steer("GPU-0"), y.now).Refusal, "both a and b")
	assert.Contains(t, y.Drain(steer("a/7"), y.now).Refusal, "no GPU or node")
	for _, name := range []string{"a/GPU-0", "a/0", "a"} {
		assert.Equal(t, "drained by ops (fan)", y.Drain(steer(name), y.now).GPUs[0].Closed)
	}
	y.restart()
	y.pass(time.Second)
	assert.Equal(t, "b", y.get("a1", gib, anywhere).Node)
	y.Undrain(steer("a"), y.now)
	y.Undrain(steer("a"), y.now)
	y.get("a2", gib)
	assert.Equal(t, []string{"drained", "undrained", "granted"}, y.actions("a"))
}

func TestUndrainLiftsAFaultUntilTheNext(t *testing.T) {
	y := newYard(t, decide.Settings{})
	m := y.add("a", 24)
	fault := func() {
		y.pass(time.Second)
		y.Observe(&events.Fault{
			Envelope: events.Envelope{TimeUnixUS: y.now.UnixMicro()},
			Node:     "a", GPUID: new("a/GPU-0"), Kind: events.FaultXID, Class: events.ClassHardware, Code: new(int64(48)),
		}, y.now)
		m.Devices[0].Health = new(events.HealthFaulty)
	}
	restart := func() { y.restart(); y.pass(time.Second) }
	fault()
	assert.Equal(t, "faulty (xid 48)", y.room().Closed, "before any measurement says so")
	y.pass(time.Second)
	assert.Empty(t, y.Undrain(grants.DrainRequest{GPU: "a/0", UserName: "ops"}, y.now).GPUs[0].Closed)
	restart()
	assert.Empty(t, y.room().Closed, "the producer still reports the fault that was lifted")
	fault()
	assert.NotEmpty(t, y.room().Closed)
	restart()
	assert.NotEmpty(t, y.room().Closed, "the old undrain does not cover the new fault")
}
