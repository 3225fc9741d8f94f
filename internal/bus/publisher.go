package bus

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus/spool"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// intakeSize is how many events may wait to be encoded and spooled.
	intakeSize = 16384
	// lastFlush is how long a stopping publisher tries to deliver what it holds.
	lastFlush = 3 * time.Second
	// DefaultSpoolBytes bounds a spool's folder.
	DefaultSpoolBytes = 256 << 20
)

// PublisherConfig sets up a Publisher.
type PublisherConfig struct {
	// Source and Node name the publisher in the fault that reports a gap.
	Source *events.Source
	Node   string
	// Simulated marks that fault.
	Simulated bool
	// SpoolDir keeps events until the stream has them. With none, 32 MiB of memory does, until the process ends.
	SpoolDir string
	// SpoolBytes bounds the folder. The default is DefaultSpoolBytes.
	SpoolBytes int64
}

// Publisher delivers events in order without ever blocking its caller. Each is written to the spool first, so it survives
// an outage and a crash. When the spool is full the oldest go, and a fault of the kind "gap" says how many.
type Publisher struct {
	bus    *Bus
	config PublisherConfig
	spool  *spool.Spool
	intake chan events.Event
	wake   chan struct{}
}

// NewPublisher opens the spool. Nothing is delivered until Run is called.
func (b *Bus) NewPublisher(c PublisherConfig) (*Publisher, error) {
	s, err := spool.Open(c.SpoolDir, cmp.Or(c.SpoolBytes, DefaultSpoolBytes), b.log)
	if err != nil {
		return nil, err
	}
	return &Publisher{bus: b, config: c, spool: s, intake: make(chan events.Event, intakeSize), wake: make(chan struct{}, 1)}, nil
}

// Send takes an event, which the caller must not change afterwards.
func (p *Publisher) Send(e events.Event) {
	select {
	case p.intake <- e:
	default:
		p.spool.Lose(e.Head().TimeUnixUS)
	}
}

// Stats says what waits in the spool, and what it has dropped.
func (p *Publisher) Stats() spool.Stats { return p.spool.Stats() }

// Run delivers until ctx ends. It then spools what Send was given, tries briefly to deliver it, and closes the spool.
// So end ctx only after the last Send.
func (p *Publisher) Run(ctx context.Context) error {
	var delivering sync.WaitGroup
	delivering.Go(func() { p.deliver(ctx) })
	for ctx.Err() == nil {
		select {
		case e := <-p.intake:
			p.store(e)
		case <-ctx.Done():
		}
	}
	delivering.Wait()
	for len(p.intake) > 0 {
		p.store(<-p.intake)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastFlush)
	defer cancel()
	if err := p.flush(last); err != nil {
		p.bus.log.Warn("stopping with undelivered events", "bytes", p.Stats().Bytes, "spool", cmp.Or(p.config.SpoolDir, "none: they are lost"))
	}
	return p.spool.Close()
}

// store spools one event, and those that wait behind it, in one write.
func (p *Publisher) store(e events.Event) {
	var records []spool.Record
	for taken := 1; ; taken++ {
		if r, err := encode(e); err != nil {
			p.bus.log.Error("dropped an event", "error", err)
			p.spool.Lose(e.Head().TimeUnixUS)
		} else {
			records = append(records, r)
		}
		if len(p.intake) == 0 || taken == window {
			break
		}
		e = <-p.intake
	}
	p.spool.Append(records)
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// gather lets a burst collect after a delivery, so that a busy publisher pays for a write and a round trip per batch.
const gather = 10 * time.Millisecond

func (p *Publisher) deliver(ctx context.Context) {
	for ctx.Err() == nil {
		_ = retry.Until(ctx, func() error {
			err := p.flush(ctx)
			if err != nil {
				p.spool.Sync()
			}
			return err
		}, func(err error) { p.bus.log.Warn("keeping events until the stream takes them", "error", err) })
		delivered := time.Now()
		select {
		case <-p.wake:
		case <-ctx.Done():
		}
		if early := gather - time.Since(delivered); early > 0 {
			retry.Sleep(ctx, early)
		}
	}
}

// flush delivers until the spool is empty.
func (p *Publisher) flush(ctx context.Context) error {
	for {
		if err := p.bus.Ready(ctx); err != nil && p.Stats().Bytes > 0 {
			return err
		}
		if err := p.reportGap(ctx); err != nil {
			return err
		}
		records := p.spool.Peek(window)
		if len(records) == 0 {
			return nil
		}
		sent, err := p.bus.send(ctx, records)
		if tooLarge(err) {
			p.bus.log.Error("dropped an event that is over the server's size limit", "subject", records[sent].Subject)
			p.spool.Lose(records[sent].TimeUnixUS)
			sent, err = sent+1, nil
		}
		p.spool.Remove(records[:sent])
		if err != nil {
			return err
		}
	}
}

func (p *Publisher) reportGap(ctx context.Context) error {
	gap := p.spool.Gap()
	if gap.Events == 0 {
		return nil
	}
	count := strconv.FormatInt(gap.Events, 10)
	fault := &events.Fault{
		Envelope: p.config.Source.Next(events.TypeFault, time.UnixMicro(gap.UntilUnixUS)),
		Node:     p.config.Node, Kind: events.FaultGap, Class: events.ClassInfo, Code: &gap.Events, SinceUnixUS: &gap.SinceUnixUS,
		Detail: "the spool was full or damaged, and dropped " + count + " events",
	}
	fault.ID = events.ContentID("gap", fault.Source, fault.Node, count, strconv.FormatInt(gap.SinceUnixUS, 10))
	fault.Simulated = p.config.Simulated
	if err := p.bus.Publish(ctx, fault); err != nil {
		return err
	}
	p.spool.Reported(gap)
	return nil
}
