package ops

import (
	"context"
	"os"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
)

const statusMethod = "status"

// Status is one replica's answer to gpuyard.rpc.v1.status.
type Status struct {
	Service       string `json:"service"`
	Host          string `json:"host"`
	Version       string `json:"version"`
	StartedUnixUS int64  `json:"started_unix_us"`
	// Problem is why it is not ready, and null if it is.
	Problem *string `json:"problem"`
}

// Announce answers for a service until stop is called.
func Announce(ctx context.Context, b *bus.Bus, s *Service, version string) (stop func(), err error) {
	host, _ := os.Hostname() // a label only
	started := time.Now()
	return bus.Announce(ctx, b, statusMethod, func(ctx context.Context, _ struct{}) (Status, error) {
		status := Status{Service: s.Name, Host: host, Version: version, StartedUnixUS: started.UnixMicro()}
		ctx, cancel := context.WithTimeout(ctx, statusWait/2)
		defer cancel()
		if err := s.Ready(ctx); err != nil {
			status.Problem = new(err.Error())
		}
		return status, nil
	})
}

// statusWait is how long Statuses waits for one more answer.
const statusWait = time.Second

// Statuses asks every running replica.
func Statuses(ctx context.Context, b *bus.Bus) ([]Status, error) {
	return bus.Gather[Status](ctx, b, statusMethod, statusWait)
}
