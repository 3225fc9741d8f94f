package router

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router/internal/hardware"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
)

const (
	// judgeInterval is how often the workers' hardware is judged when no fault calls for it sooner.
	judgeInterval = time.Second
	// judgePause keeps a storm of faults from taking all the time.
	judgePause = 10 * time.Millisecond
	// resolveInterval is how often workers' host names are resolved, to be matched with the addresses that producers report.
	resolveInterval = 10 * time.Second
)

// followHardware keeps each worker's verdict current. DNS has a loop of its own, so that it never delays a fault.
func (s *service) followHardware() {
	watch, urgent := hardware.NewWatch(s.machine), make(chan struct{}, 1)
	var hosts atomic.Pointer[map[string][]string]
	hosts.Store(&map[string][]string{})
	s.running.Go(func() {
		view := bus.View{Types: fleet.Types(), Since: time.Now().Add(-fleet.WarmUp), Live: true}
		s.Bus.Follow(s.background, view, func(e events.Event) {
			if watch.Apply(e, time.Now()) && len(urgent) == 0 {
				urgent <- struct{}{}
			}
		})
	})
	s.running.Go(func() {
		retry.Every(s.background, resolveInterval, func() { hosts.Store(new(resolve(s.background, s.roster.Workers(), *hosts.Load()))) })
	})
	s.running.Go(func() {
		for retry.Sleep(s.background, judgePause) {
			judge(watch, s.roster.Workers(), *hosts.Load())
			select {
			case <-urgent:
			case <-time.After(judgeInterval):
			case <-s.background.Done():
			}
		}
	})
}

// resolve looks up the workers' hosts. One that fails keeps its last addresses.
func resolve(ctx context.Context, list []*roster.Worker, last map[string][]string) map[string][]string {
	ctx, cancel := context.WithTimeout(ctx, resolveInterval)
	defer cancel()
	found := make([][]string, len(list))
	var lookups sync.WaitGroup
	for i, w := range list {
		lookups.Go(func() {
			host, _, _ := net.SplitHostPort(w.Address)
			var err error
			if found[i], err = net.DefaultResolver.LookupHost(ctx, host); err != nil {
				found[i] = last[w.Address]
			}
		})
	}
	lookups.Wait()
	hosts := map[string][]string{}
	for i, w := range list {
		hosts[w.Address] = found[i]
	}
	return hosts
}

func judge(watch *hardware.Watch, list []*roster.Worker, hosts map[string][]string) {
	targets := make([]hardware.Target, len(list))
	for i, w := range list {
		host, port, _ := net.SplitHostPort(w.Address)
		targets[i] = hardware.Target{Configured: w.GPUs, Hosts: append([]string{host}, hosts[w.Address]...), Port: port, Known: w.Hardware().GPUs}
	}
	for i, verdict := range watch.Judge(targets, time.Now()) {
		list[i].SetHardware(verdict)
	}
}
