// Package job runs a command under a grant: it waits for the grant, starts the command on the granted
// GPUs, passes signals on, and gives the memory back at the end.
//
// The command stays in this process's group, with its standard streams, so the terminal, job control and
// pipes work as they would without gpuyard. Nothing that happens to NATS or to a service stops the command.
// Only a move that it opted into, or an operator's cancellation, does.
//
// Run takes over the process's signals and its orphans, so a process calls it once.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// The exit statuses that are not the command's own.
const (
	exitFailed        = 1
	exitNoGrant       = 75 // EX_TEMPFAIL
	exitCannotExecute = 126
	exitNotFound      = 127
	exitSignalled     = 128
)

const (
	// answerTimeout covers a change of admission's leader.
	answerTimeout = 15 * time.Second
	// farewellTimeout is how long the end of a job waits for services that are away.
	farewellTimeout = 3 * time.Second
)

// Config describes a job.
type Config struct {
	Bus *bus.Bus
	// Request is completed with ids, the user and the workload.
	Request grants.Request
	// Command is the program and its arguments, in which {gpus}, {grant} and {job} are filled in.
	Command []string
	// Wait limits the time in the queue. Nil waits for ever.
	Wait *time.Duration
	// Grace is the time between SIGTERM and SIGKILL.
	Grace time.Duration
	// Probation is how long a moved job must run before its old grant is given up.
	Probation time.Duration
	// Notes takes messages for the user.
	Notes io.Writer
}

type job struct {
	Config
	client  *client.Client
	id      string
	signals *signals
	family  *family

	lease    *client.Lease
	child    *child
	stopping bool // the user has told the job to end, so nothing starts it again
	errands  errands
}

// Run returns the status to exit with. An error says why that is not the command's own.
func Run(ctx context.Context, c Config) (status int, err error) {
	if !strings.Contains(c.Command[0], "{") {
		if _, err := exec.LookPath(c.Command[0]); err != nil && !errors.Is(err, exec.ErrDot) {
			return startFailure(err), err
		}
	}
	j := &job{Config: c, id: events.NewID()[:12], family: newFamily()}
	j.client, j.signals = client.Over(c.Bus, j.logger()), catchSignals(j.family)
	defer j.signals.close()
	if ctx.Err() != nil {
		return exitFailed, context.Cause(ctx)
	}
	ctx = context.WithoutCancel(ctx) // from here on, signals are the command's to act on
	j.Request.UserName = client.UserName()
	j.Request.Workload = "run:" + j.Request.UserName + "/" + j.id
	if status, err := j.acquire(ctx); err != nil {
		return status, err
	}
	j.errands.begin(ctx)
	if j.child, err = j.start(j.lease); err == nil {
		status, err = j.supervise(ctx)
	} else {
		status = startFailure(err)
	}
	j.release(j.lease, fmt.Sprintf("the job ended with status %d", status), new(int64(status)))
	if !j.errands.finish(farewellTimeout) {
		j.note("not every service heard that the job has ended; its grant lapses by itself")
	}
	return status, err
}

func startFailure(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotExecute
}

// supervise waits for the job to end, and meanwhile carries out its moves.
func (j *job) supervise(ctx context.Context) (int, error) {
	moves, stop := j.watchMoves(ctx)
	defer stop()
	for {
		select {
		case <-j.child.exited:
			return j.child.status, nil
		case s := <-j.signals.caught:
			j.pass(s)
		case why := <-j.lease.Cancelled():
			j.note("%s; stopping the job", why.Reason)
			j.halt()
			return max(j.child.status, exitFailed), nil
		case m := <-moves:
			if err := j.move(m); err != nil {
				return startFailure(err), err
			}
		}
	}
}

// release gives a grant back in the background.
func (j *job) release(lease *client.Lease, reason string, exitCode *int64) {
	j.errands.run(func(ctx context.Context) error { return lease.Finish(ctx, reason, exitCode) })
}

func (j *job) note(format string, args ...any) {
	fmt.Fprintln(j.Notes, "gpuyard:", render.Safe(fmt.Sprintf(format, args...)))
}

func describe(g grants.Grant) string {
	return units.FormatSize(g.Bytes) + " on " + strings.Join(g.GPUIDs(), ", ")
}
