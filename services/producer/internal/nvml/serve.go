//go:build linux && cgo

package nvml

import (
	"bytes"
	"encoding/json"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

const built = true

// A group of its own keeps a terminal's Ctrl-C from the child, which would look like a failing card.
var childAttributes = &syscall.SysProcAttr{Setpgid: true}

func init() {
	if len(os.Args) == 2 && os.Args[0] == childName {
		// A service manager signals every process of a unit; the parent decides when this one ends.
		signal.Ignore(syscall.SIGTERM, syscall.SIGINT)
		_ = os.WriteFile("/proc/self/comm", []byte(childName), 0) // or ps would show "exe"
		_ = syscall.SetNonblock(3, true)                          // so that the runtime sleeps between requests
		serve(os.Args[1], os.NewFile(3, "requests"), os.NewFile(4, "replies"))
		os.Exit(0)
	}
}

// serve answers requests until the parent goes. It notices that even while a call is stuck.
func serve(library string, in, out *os.File) {
	requests := make(chan request)
	go func() {
		s := &session{out: &replies{pipe: out}}
		for req := range requests {
			s.answer(library, req)
		}
	}()
	for decoder := json.NewDecoder(in); ; {
		var req request
		if decoder.Decode(&req) != nil {
			return
		}
		requests <- req
	}
}

type session struct {
	out *replies
	lib *library
}

func (s *session) answer(path string, req request) {
	if s.lib != nil {
		defer s.out.hold()()
	}
	count, failure := s.count(path)
	if failure != nil {
		s.out.send(reply{Failure: failure})
		return
	}
	last := reply{Driver: &s.lib.driver}
	for _, step := range steps(count, req.Skip) {
		last.Next = &step
		s.out.send(last)
		if step == stepEvents {
			last = reply{XIDs: s.lib.xids()}
		} else {
			last = reply{Card: s.lib.read(step, time.Duration(req.WindowUS)*time.Microsecond)}
		}
	}
	s.out.send(last)
}

func (s *session) count(path string) (count int, failure *Error) {
	if s.lib == nil {
		if s.lib, failure = open(path); failure != nil {
			return 0, failure
		}
	}
	return s.lib.count()
}

// replies is the pipe to the parent. Waking the parent costs more than reading a card, so a quick pass is sent whole.
// A slow one is sent step by step, and so is a child's first: after a crash, that is the pass that names the card.
type replies struct {
	pipe    *os.File
	mu      sync.Mutex
	held    bytes.Buffer
	holding bool
}

const quickPass = 100 * time.Millisecond

func (r *replies) hold() (release func()) {
	r.update(func() { r.holding = true })
	flush := func() { r.update(func() { r.holding = false }) }
	slow := time.AfterFunc(quickPass, flush)
	return func() { slow.Stop(); flush() }
}

func (r *replies) send(answer reply) {
	r.update(func() { _ = json.NewEncoder(&r.held).Encode(answer) }) // every number in it is finite
}

func (r *replies) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if change(); !r.holding {
		_, _ = r.held.WriteTo(r.pipe) // if the parent has gone, serve ends the process
	}
}

func steps(count int, skip []int) []int {
	all := make([]int, count, count+1)
	for i := range all {
		all[i] = i
	}
	return slices.DeleteFunc(append(all, stepEvents), func(step int) bool { return slices.Contains(skip, step) })
}

func lost(id card.Identity, why string) *card.Card {
	return &card.Card{Identity: id, Silence: card.Lost, Why: why}
}
