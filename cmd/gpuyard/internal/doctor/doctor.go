// Package doctor says what a node can and cannot measure, and what to change. The producer checks the hardware, and
// this package adds NATS, the database and the clock. It changes nothing.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/producer"
)

// checkTimeout bounds the checks of one server.
const checkTimeout = 10 * time.Second

// Config says what to check.
type Config struct {
	// Producer is how the producer is set up on this node.
	Producer producer.Config
	// NATS says how the producer connects. With the URL "none" it is only an exporter.
	NATS bus.Options
	// DatabaseURL is checked unless it is empty or "none".
	DatabaseURL string
}

// Run makes every check. A check that fails is a line of the report, not an error.
func Run(ctx context.Context, config Config) (*Report, error) {
	checks, err := producer.Diagnose(ctx, config.Producer)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // Diagnose has reported a missing one

	report := &Report{checks: checks}
	report.checkNATS(ctx, config.NATS)
	report.checkDatabase(ctx, config.DatabaseURL, cmp.Or(config.Producer.Node, host))
	return report, nil
}

// checkNATS reports whether NATS answers and has the streams, and compares its clock.
func (r *Report) checkNATS(ctx context.Context, options bus.Options) {
	if options.URL == "none" {
		r.add("nats", producer.Off, "the producer is only an exporter", "")
		return
	}

	b, err := bus.Connect(options)
	if err != nil {
		r.add("nats", producer.Fail, err.Error(), "until it answers, the producer keeps events in its spool")
		return
	}
	defer b.Close()

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	asked := time.Now()
	stream, err := b.JetStream().Stream(ctx, string(bus.Measurements))

	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		r.add("nats", producer.Warn, "connected, but the streams do not exist yet",
			"start the recorder, which creates them")
	case err != nil:
		r.add("nats", producer.Fail, "connected, but JetStream does not answer: "+err.Error(),
			"start nats-server with -js, and check this user's permissions")
	default:
		r.add("nats", producer.OK, "connected to "+bus.Redact(b.Conn().ConnectedUrl())+", and the streams exist", "")
		r.checks = append(r.checks, checkClock("NATS", asked, time.Now(), stream.CachedInfo().TimeStamp))
	}
}

// checkDatabase reports how old the node's latest stored sample is, and compares the database's clock.
func (r *Report) checkDatabase(ctx context.Context, url, node string) {
	if url == "" || url == "none" {
		r.add("database", producer.Off, "no --database-url is known; a producer needs none", "")
		return
	}

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	db, err := query.Open(ctx, url, checkTimeout)
	if err != nil {
		r.add("database", producer.Fail, err.Error(), "")
		return
	}
	defer db.Close()

	latest, err := db.LastSample(ctx, node)
	switch {
	case err != nil:
		r.add("database", producer.Fail, err.Error(), "")
		return
	case latest == nil:
		r.add("database", producer.Warn, "it has no sample of "+node,
			"start the producer here, and check the recorder with `gpuyard status`")
	default:
		age := max(0, time.Since(*latest)).Round(time.Second)
		r.add("database", producer.OK, "the latest sample of "+node+" is "+units.FormatSpan(age)+" old", "")
	}

	asked := time.Now()
	if serverTime, err := db.Now(ctx); err == nil {
		r.checks = append(r.checks, checkClock("the database", asked, time.Now(), serverTime))
	}
}
