package compose_test

import (
	"math/rand/v2"
	"testing"
	"time"
)

// chaos is a load under faults. It also records the one loss that a fault causes on purpose.
type chaos struct {
	*load

	// The stream was too small from overflowFrom to overflowUntil. Only events sent in that time may be lost.
	overflowFrom  time.Time
	overflowUntil time.Time
	// maxDropped is the most events that the full stream can have dropped before they were recorded.
	maxDropped uint64
}

// testChaos injects the faults one at a time under a steady load, and then checks what became of that load.
func (m *machine) testChaos(t *testing.T) {
	c := &chaos{load: m.newLoad(t)}
	m.runAs(t, "ada", "gpuyard run --memory 2GiB --movable --probation 1s --grace 2s -- job mover 3600 >>/tmp/mover.log 2>&1 &")
	stopMeasuring := repeat(t, loadPeriod, c.publishMeasurements)
	stopClients := repeat(t, loadPeriod, c.clients()...)
	awaitAll(t, c.allProbes())

	faults := c.faults()
	random := rand.New(rand.NewPCG(*seed, 0))
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, f := range faults {
		c.runFault(t, f)
	}

	// The check of the clocks asks for grants, which need fresh measurements.
	stopClients()
	t.Run("a wrong clock gets no grant and spoils no other", c.checkClocks)

	stopMeasuring()
	t.Run("every acknowledged event is stored once, or its loss is reported", c.checkEvents)
	t.Run("no byte was granted twice", c.checkGrants)
	t.Run("no job ran twice", c.checkJobs)
	t.Run("the router kept serving", c.checkRouter)
	t.Run("every container is healthy again", c.awaitHealth)
}

// runFault injects a fault and waits for what must survive it. It then repairs the fault, and waits until all works.
func (c *chaos) runFault(t *testing.T, f fault) {
	minDuration := 2 * time.Second
	if *full {
		// This is longer than a leader's lease, and than a client takes to notice a silent server.
		minDuration = 20 * time.Second
	}

	t.Logf("%s %s", time.Now().UTC().Format(time.TimeOnly), f.name)
	repair := f.inject(t)
	injected := time.Now()
	awaitAll(t, f.survives)
	survivedAfter := time.Since(injected)
	time.Sleep(minDuration - survivedAfter)

	repair()
	repaired := time.Now()
	awaitAll(t, c.allProbes())
	t.Logf("    what must survive worked after %.1f s; everything worked %.1f s after the repair",
		survivedAfter.Seconds(), time.Since(repaired).Seconds())
}
