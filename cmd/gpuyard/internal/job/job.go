// Package job runs a command under a grant: it waits for the grant, starts the command on the granted
// GPUs, forwards signals, and gives the memory back at the end.
//
// The command stays in this process's group, with its standard streams, so the terminal, job control and
// pipes work as they would without gpuyard. Nothing that happens to NATS or to a service stops the command.
// Only a move that it opted into, or an operator's cancellation, does.
//
// One goroutine owns the job's state. Calls that release a grant or report on a move run in the background, so a
// service that is away delays only the exit, by a few seconds.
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
	// finishTimeout is how long the end of a job waits for services that are away.
	finishTimeout = 3 * time.Second
)

// idLength is the number of characters in a job's id.
const idLength = 12

// Config describes a job.
type Config struct {
	// Bus is the connection to admission, the planner and the node's measurements.
	Bus *bus.Bus
	// Request says what the job needs. Run fills in its id, the user and the workload.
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

// job is the state of one Run.
type job struct {
	Config
	id         string
	client     *client.Client
	signals    *signalCatcher
	processes  *processTree
	background backgroundCalls

	// lease is the grant that the job runs under, and child the latest start of the command. A move replaces both.
	lease *client.Lease
	child *child
	// stopping is set once the user has told the job to end, so that nothing starts it again.
	stopping bool
}

// Run runs the job to its end, and returns the status to exit with. An error says why that is not the command's own.
func Run(ctx context.Context, c Config) (status int, err error) {
	// A missing program is reported before the wait for a grant, unless its name has a placeholder.
	if !strings.Contains(c.Command[0], "{") {
		if _, err := exec.LookPath(c.Command[0]); err != nil && !errors.Is(err, exec.ErrDot) {
			return startFailureStatus(err), err
		}
	}

	j := &job{Config: c, id: events.NewID()[:idLength], processes: newProcessTree()}
	j.client = client.Over(c.Bus, j.logger())
	j.signals = catchSignals(j.processes)
	defer j.signals.close()

	// From here on a signal does not cancel the context: it is forwarded, and the command acts on it.
	if ctx.Err() != nil {
		return exitFailed, context.Cause(ctx)
	}
	ctx = context.WithoutCancel(ctx)

	j.Request.UserName = client.UserName()
	j.Request.Workload = "run:" + j.Request.UserName + "/" + j.id
	if status, err := j.acquire(ctx); err != nil {
		return status, err
	}

	j.background.begin(ctx)
	j.child, err = j.start(j.lease)
	if err == nil {
		status, err = j.supervise(ctx)
	} else {
		status = startFailureStatus(err)
	}

	j.release(j.lease, fmt.Sprintf("the job ended with status %d", status), new(int64(status)))
	if !j.background.finish(finishTimeout) {
		j.note("not every service heard that the job has ended; its grant lapses by itself")
	}
	return status, err
}

// startFailureStatus returns the status that a shell gives for a command that does not start.
func startFailureStatus(err error) int {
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

		case sig := <-j.signals.caught:
			j.forward(sig)

		case cancellation := <-j.lease.Cancelled():
			j.note("%s; stopping the job", cancellation.Reason)
			j.terminate()
			return max(j.child.status, exitFailed), nil

		case move := <-moves:
			if err := j.carryOut(move); err != nil {
				return startFailureStatus(err), err
			}
		}
	}
}

// release gives a grant back in the background.
func (j *job) release(lease *client.Lease, reason string, exitCode *int64) {
	j.background.run(func(ctx context.Context) error { return lease.Finish(ctx, reason, exitCode) })
}
