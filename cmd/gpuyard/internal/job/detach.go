package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/gpuyard/gpuyard/libs/client/grants"
)

// detachedOrders is the message that a detached `run` begins with.
type detachedOrders struct {
	Config Config
	Log    *Log
}

// Detach hands the job to a `run` in a session of its own, whose output goes to a Log. It returns the job's id once
// the job has a place in the queue or has started, so jobs that are detached one after another queue in that order.
// For a job that is refused or does not start, it returns what Run does.
func Detach(ctx context.Context, c Config) (id string, status int, err error) {
	c.identify()
	log, output, err := createLog(c.Request)
	if err != nil {
		return "", exitFailed, err
	}
	defer output.Close()

	status, err = handOver(ctx, c, log, output)
	if err != nil {
		log.remove()
		return "", status, err
	}

	notes{to: c.Notes}.note("detached; see it with: gpuyard logs --follow %s", log.JobID)
	return log.JobID, 0, nil
}

// handOver starts the detached `run`, and shows its notes until it has accepted the job or has ended.
func handOver(ctx context.Context, c Config, log *Log, output *os.File) (status int, err error) {
	cmd, detached, started, err := helperCommand(detachedName, c.Request.Workload)
	if err != nil {
		return exitFailed, fmt.Errorf("cannot detach: %w", err)
	}
	defer detached.socket.Close()

	cmd.Stdout = output
	cmd.Stderr = output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	started()
	if err != nil {
		return exitFailed, fmt.Errorf("cannot detach: %w", err)
	}

	// Until the job is accepted, Ctrl-C takes it back.
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()

	orders := detachedOrders{Config: c, Log: log}
	orders.Config.NATS.Log = nil
	send(detached, orders)

	for {
		r, err := receive[report](detached)
		switch {
		case err != nil:
			return exitFailed, fmt.Errorf("the detached run ended before it had queued the job: %w", errors.Join(cmd.Wait(), err))
		case r.Accepted:
			return 0, nil
		case r.Ended != nil:
			return r.Ended.Status, errors.New(r.Ended.Failure)
		}
		fmt.Fprint(c.Notes, r.Note)
	}
}

// runDetached is the process of a detached `run`.
func runDetached(parent *link) error {
	setProcessName(detachedName)
	orders, err := receive[detachedOrders](parent)
	if err != nil {
		return err
	}

	d := &detachment{parent: parent, log: orders.Log}
	config := orders.Config
	config.Notes = d
	config.NATS.Log = slog.Default()
	status, err := run(context.Background(), config, d)

	if err != nil && !d.accepted.Load() {
		send(parent, report{Ended: &ending{Status: status, Failure: err.Error()}})
		return nil
	}

	last := notes{to: d}
	if err != nil {
		last.note("%v", err)
	}
	last.note("ended with status %d", status)
	d.log.ExitCode = new(int64(status))
	return d.log.save()
}

// detachment is what a detached `run` has beside the job. An ordinary one has a nil detachment, which does nothing.
type detachment struct {
	parent   *link
	log      *Log
	accepted atomic.Bool
}

// Write writes a note to the log, and to the user's terminal while that waits.
func (d *detachment) Write(note []byte) (int, error) {
	if d.accepted.Load() {
		return os.Stderr.Write(note)
	}
	return io.MultiWriter(noteSender{to: d.parent}, os.Stderr).Write(note)
}

// accept lets the `run` in the user's terminal exit.
func (d *detachment) accept() {
	if d != nil && !d.accepted.Swap(true) {
		send(d.parent, report{Accepted: true})
	}
}

// started records that the command has started under a grant, by whose id the log can then be found.
func (d *detachment) started(grant grants.Grant) {
	if d == nil {
		return
	}

	d.log.GrantIDs = append(d.log.GrantIDs, grant.GrantID)
	if err := d.log.save(); err != nil {
		notes{to: d}.note("%v", err)
	}
	d.accept()
}
