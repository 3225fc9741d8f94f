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
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24)
	s.addNode("b", 24)

	assert.Equal(t, s.get("a1", 20*gib, anywhere), s.get("a1", 20*gib, anywhere))
	assert.Equal(t, s.ask("b1", 20*gib), s.ask("b1", 20*gib))
	assert.Equal(t, s.release("a1"), s.release("a1"))
	assert.Equal(t, grants.Ended, s.ask("a1", 20*gib, anywhere).State, "a late copy of the request")

	assert.Equal(t, []string{"granted", "refused", "released"}, s.takeActions("a"))
	assert.Empty(t, s.takeActions("b"))
}

func TestALapsedGrantStaysWhileItsProcessesMayLive(t *testing.T) {
	for name, hide := range map[string]func(*scenario, *events.Measurement){
		"a process is measured": func(s *scenario, _ *events.Measurement) { s.addProcess("a", "a1", gib) },
		"the node is silent":    func(s *scenario, _ *events.Measurement) { delete(s.nodes, "a") },
		"the GPU is lost":       func(_ *scenario, m *events.Measurement) { m.Devices[0].MemoryUsed = nil },
		"processes are unknown": func(_ *scenario, m *events.Measurement) {
			m.Processes = nil
			m.Devices[0].MemoryUsed = new(events.Bytes(5 * gib))
		},
	} {
		s := newScenario(t, decide.Settings{})
		m := s.addNode("a", 11)
		s.get("a1", 6*gib)

		hide(s, m)
		s.advance(lease + time.Second)
		s.advance(time.Hour)
		assert.Equal(t, []string{"granted", "lapsed"}, s.takeActions("a"), name)

		s.nodes["a"] = m
		s.endProcesses("a")
		assert.Equal(t, []string{"expired"}, s.takeActions("a"), name)
		assert.Equal(t, 11*gib, s.free(), name)
	}
}

func TestRenewalsAndOutagesKeepAGrant(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 11)
	s.get("a1", 6*gib)

	for _, keep := range []func(){
		func() { s.renew("a1") },
		s.restart,
		func() { s.ExtendLeases(s.now) },
	} {
		s.now = s.now.Add(lease)
		keep()
		s.advance(lease - time.Second)
	}
	assert.Equal(t, []string{"granted"}, s.takeActions("a"))

	s.advance(2 * time.Second)
	assert.Equal(t, grants.Granted, s.renew("a1").State)
	assert.Equal(t, []string{"lapsed", "renewed"}, s.takeActions("a"))
}

func TestARunningJobResumesAnExpiredGrantOnlyIfItFits(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 11)
	resume := grants.Renewal{RequestID: "a1", Resume: s.get("a1", 6*gib)}
	s.advance(lease + time.Second)
	s.advance(time.Second)
	require.Equal(t, grants.Expired, s.renew("a1").Cause)

	s.get("b1", 6*gib)
	assert.Equal(t, grants.NoRoom, s.Renew(resume, s.now).Cause)

	s.release("b1")
	s.addProcess("a", "a1", 6*gib)
	assert.Equal(t, grants.Granted, s.Renew(resume, s.now).State, "its own use is no obstacle")
	assert.Equal(t, 5*gib, s.free())

	s.release("a1")
	assert.Equal(t, grants.Released, s.Renew(resume, s.now).Cause)
}

func TestUseAboveAGrantIsReportedAsItGrows(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 80)
	s.get("a1", 8*gib)
	for _, more := range []int64{8, 1, 1, 4} {
		s.addProcess("a", "a1", more*gib)
	}
	s.endProcesses("a")
	s.release("a1")

	recorded := s.takeEvents("a")
	require.Len(t, recorded, 4)
	assert.Nil(t, recorded[0].PeakUsedBytes)
	assert.Equal(t, events.GrantExceeded, recorded[1].Action)
	assert.Equal(t, "it uses 9 GiB on a/GPU-0, and was granted 8 GiB", recorded[1].Reason)
	assert.Equal(t, events.GrantExceeded, recorded[2].Action)
	assert.Equal(t, 14*gib, *recorded[3].PeakUsedBytes)
}

func TestAReservationPassesToItsFirstAdopter(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24, 24)
	id := s.get("p1", 6*gib, func(r *grants.Request) {
		r.GPUIDs = []string{"a/1"}
		r.MigrationID = "m"
		r.LeaseMS = time.Hour.Milliseconds()
	}).GrantID
	adopt := func(requestID, grantID string) grants.Decision {
		return s.Adopt(grants.Adoption{RequestID: requestID, GrantID: grantID}, s.now)
	}
	release := func(requestID string) grants.Decision {
		return s.Release(grants.Release{RequestID: requestID, GrantID: id}, s.now)
	}

	adopted := adopt("job", id)
	assert.Equal(t, []string{"a/GPU-1"}, adopted.Grant.GPUIDs())
	assert.Equal(t, lease.Milliseconds(), adopted.Grant.LeaseMS)
	assert.Equal(t, adopted, adopt("job", id))

	assert.Equal(t, grants.NotHolder, adopt("rival", id).Cause)
	assert.Equal(t, grants.NotHolder, adopt("rival", s.get("b1", gib).GrantID).Cause, "an ordinary grant")

	assert.Equal(t, grants.NotHolder, s.release("p1").Cause)
	assert.Equal(t, grants.NotHolder, release(id).Cause, "the public id proves nothing")
	assert.Equal(t, grants.Released, release("job").Cause)
}

func TestDrainOutlastsARestart(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	s.addNode("a", 24)
	s.addNode("b", 24)
	byOps := func(gpu string) grants.DrainRequest {
		return grants.DrainRequest{GPU: gpu, UserName: "ops", Reason: "fan"}
	}

	assert.Contains(t, s.Drain(byOps("GPU-0"), s.now).Refusal, "both a and b")
	assert.Contains(t, s.Drain(byOps("a/7"), s.now).Refusal, "no GPU or node")
	for _, name := range []string{"a/GPU-0", "a/0", "a"} {
		assert.Equal(t, "drained by ops (fan)", s.Drain(byOps(name), s.now).GPUs[0].Closed)
	}

	s.restart()
	s.advance(time.Second)
	assert.Equal(t, "b", s.get("a1", gib, anywhere).Node)

	s.Undrain(byOps("a"), s.now)
	s.Undrain(byOps("a"), s.now)
	s.get("a2", gib)
	assert.Equal(t, []string{"drained", "undrained", "granted"}, s.takeActions("a"))
}

func TestUndrainOverridesAFaultUntilTheNext(t *testing.T) {
	s := newScenario(t, decide.Settings{})
	m := s.addNode("a", 24)
	fault := func() {
		s.advance(time.Second)
		s.Observe(&events.Fault{
			Envelope: events.Envelope{TimeUnixUS: s.now.UnixMicro()},
			Node:     "a",
			GPUID:    new("a/GPU-0"),
			Kind:     events.FaultXID,
			Class:    events.ClassHardware,
			Code:     new(int64(48)),
		}, s.now)
		m.Devices[0].Health = new(events.HealthFaulty)
	}
	restart := func() {
		s.restart()
		s.advance(time.Second)
	}

	fault()
	assert.Equal(t, "faulty (xid 48)", s.room().Closed, "before any measurement says so")

	s.advance(time.Second)
	assert.Empty(t, s.Undrain(grants.DrainRequest{GPU: "a/0", UserName: "ops"}, s.now).GPUs[0].Closed)
	restart()
	assert.Empty(t, s.room().Closed, "the producer still reports the fault that was overridden")

	fault()
	assert.NotEmpty(t, s.room().Closed)
	restart()
	assert.NotEmpty(t, s.room().Closed, "the old undrain does not cover the new fault")
}
