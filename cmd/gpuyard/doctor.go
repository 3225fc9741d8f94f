package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/producer"
)

const doctorTimeout = 10 * time.Second

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node can and cannot measure, and what to change",
		Long: `Check the driver, its library, each GPU, the PID namespace, permissions, the kernel log, container runtimes,
NATS, the database and the clock. Give it the producer's flags, and run it as the producer's user.
It changes nothing, and exits with 1 if a check fails.`,
		Args: cobra.NoArgs,
	}
	flags, nats, database, output := bindProducer(cmd), bindNATS(cmd), bindDatabase(cmd), bindOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := flags.config()
		if err != nil {
			return err
		}
		found, err := producer.Diagnose(cmd.Context(), c)
		if err != nil {
			return err
		}
		host, _ := os.Hostname() // Diagnose has reported a missing one
		d := doctor{found}
		d.checkNATS(cmd.Context(), nats)
		d.checkDatabase(cmd.Context(), database, cmp.Or(c.Node, host))
		return d.print(output)
	}
	return cmd
}

type doctor struct{ findings []producer.Finding }

func (d *doctor) add(check string, verdict producer.Verdict, detail, advice string) {
	d.findings = append(d.findings, producer.Finding{Check: check, Verdict: verdict, Detail: detail, Advice: advice})
}

func (d *doctor) checkNATS(ctx context.Context, flags *natsFlags) {
	if flags.URL == "none" {
		d.add("nats", producer.Off, "the producer is only an exporter", "")
		return
	}
	b, err := flags.connect("doctor")
	if err != nil {
		d.add("nats", producer.Fail, err.Error(), "until it answers, the producer keeps events in its spool")
		return
	}
	defer b.Close()
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	asked := time.Now()
	switch stream, err := b.JetStream().Stream(ctx, string(bus.Measurements)); {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		d.add("nats", producer.Warn, "connected, but the streams do not exist yet", "start the recorder, which creates them")
	case err != nil:
		d.add("nats", producer.Fail, "connected, but JetStream does not answer: "+err.Error(), "start nats-server with -js, and check this user's permissions")
	default:
		d.add("nats", producer.OK, "connected to "+bus.Redact(b.Conn().ConnectedUrl())+", and the streams exist", "")
		d.findings = append(d.findings, clockFinding("NATS", asked, time.Now(), stream.CachedInfo().TimeStamp))
	}
}

func (d *doctor) checkDatabase(ctx context.Context, flags *databaseFlags, node string) {
	if flags.url == "" || flags.url == "none" {
		d.add("database", producer.Off, "no --database-url is known; a producer needs none", "")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	db, err := flags.open(ctx, doctorTimeout)
	if err != nil {
		d.add("database", producer.Fail, err.Error(), "")
		return
	}
	defer db.Close()
	switch last, err := db.LastSample(ctx, node); {
	case err != nil:
		d.add("database", producer.Fail, err.Error(), "")
		return
	case last == nil:
		d.add("database", producer.Warn, "it has no sample of "+node, "start the producer here, and check the recorder with `gpuyard status`")
	default:
		d.add("database", producer.OK, "the latest sample of "+node+" is "+units.FormatSpan(max(0, time.Since(*last)).Round(time.Second))+" old", "")
	}
	asked := time.Now()
	if theirs, err := db.Now(ctx); err == nil {
		d.findings = append(d.findings, clockFinding("the database", asked, time.Now(), theirs))
	}
}

// clockFinding counts only the skew that the round trip cannot explain.
func clockFinding(server string, asked, answered, theirs time.Time) producer.Finding {
	f := producer.Finding{Check: "clock", Verdict: producer.OK, Detail: "within a second of " + server}
	skew, direction := asked.Sub(theirs), "ahead of"
	if skew < 0 {
		skew, direction = theirs.Sub(answered), "behind"
	}
	if theirs.IsZero() {
		f.Verdict, f.Detail = producer.Off, server+" does not tell its time"
	} else if skew > time.Second {
		f.Verdict, f.Advice = producer.Warn, "synchronise both clocks with NTP"
		if f.Detail = fmt.Sprint(units.FormatSpan(skew.Round(time.Second)), " ", direction, " ", server); skew > fleet.MaxSkew {
			f.Verdict, f.Detail = producer.Fail, f.Detail+"; live decisions ignore events that look stale or future-dated"
		}
	}
	return f
}

// print puts a table's advice on a line of its own, since both it and the detail are sentences.
func (d *doctor) print(output *outputFlags) error {
	table := render.Table{Columns: []string{"check", "status", "detail", "advice"}}
	for _, f := range d.findings {
		if output.format() == render.FormatTable {
			out := output.cmd.OutOrStdout()
			if fmt.Fprintf(out, "%-4s  %-14s  %s\n", f.Verdict, f.Check, render.Safe(f.Detail)); f.Advice != "" {
				fmt.Fprintf(out, "%22s-> %s\n", "", f.Advice)
			}
			continue
		}
		advice := render.Maybe[string](nil, render.Text)
		if f.Advice != "" {
			advice = render.Text(f.Advice)
		}
		table.Add(render.Text(f.Check), render.Text(string(f.Verdict)), render.Text(f.Detail), advice)
	}
	if len(table.Rows) > 0 {
		if err := output.print(table); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(d.findings, func(f producer.Finding) bool { return f.Verdict == producer.Fail }) {
		return exitError{code: 1}
	}
	return nil
}
