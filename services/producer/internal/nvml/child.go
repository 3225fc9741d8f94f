package nvml

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// startFactor gives the first call more time than the others: without persistence mode it wakes every card.
const startFactor = 6

// child is the parent's end of one NVML process.
type child struct {
	process  *os.Process
	requests *os.File
	replies  *os.File
	decoder  *json.Decoder
	exited   chan struct{}
	warm     bool
}

func startChild(library string) (*child, error) {
	if !built {
		return nil, &Error{Code: codeNotBuilt}
	}
	theirRequests, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirRequests.Close()
	replies, theirReplies, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer theirReplies.Close()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{childName, library}, SysProcAttr: childAttributes,
		Env:    append(os.Environ(), "GOMAXPROCS=1"),
		Stderr: os.Stderr, ExtraFiles: []*os.File{theirRequests, theirReplies},
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start the NVML process: %w", err), requests.Close(), replies.Close())
	}
	c := &child{process: cmd.Process, requests: requests, replies: replies, decoder: json.NewDecoder(replies), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // it may never return, and nothing else waits for it
		close(c.exited)
	}()
	return c, nil
}

// pass adds one pass over the cards to r. If it fails, it returns the step that failed.
func (c *child) pass(ctx context.Context, req request, timeout time.Duration, r *Reading) (int, error) {
	defer context.AfterFunc(ctx, c.stop)()
	if err := json.NewEncoder(c.requests).Encode(req); err != nil {
		return stepDriver, errEnded
	}
	for step := stepDriver; ; {
		answer, err := c.receive(timeout)
		if err != nil {
			return step, err
		}
		r.add(answer)
		if answer.Next == nil {
			return 0, nil
		}
		step = *answer.Next
	}
}

var errEnded = errors.New("the NVML process ended during a call")

func (c *child) receive(timeout time.Duration) (answer reply, err error) {
	if !c.warm {
		timeout, c.warm = timeout*startFactor, true
	}
	_ = c.replies.SetReadDeadline(time.Now().Add(timeout)) // it fails on a closed pipe only, and so does the read
	switch err := c.decoder.Decode(&answer); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return answer, fmt.Errorf("%w in %s", ErrStalled, timeout)
	case err != nil:
		return answer, errEnded
	case answer.Failure != nil:
		return answer, answer.Failure
	}
	return answer, nil
}

// stop kills the child and does not wait: one that is stuck in the driver outlives the signal.
func (c *child) stop() {
	_ = c.process.Kill()
	_ = c.requests.Close()
	_ = c.replies.Close()
}

func (c *child) gone() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}
