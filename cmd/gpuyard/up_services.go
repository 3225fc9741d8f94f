package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/internal/ops"
)

// hosted is a service's own command, run inside `up`. So a service has one set of flags and checks, wherever it runs.
type hosted struct {
	cmd *cobra.Command
	ops *ops.Service
	// adopted maps the service's flags to their twins on `up`, which share their values.
	adopted map[*pflag.Flag]*pflag.Flag
}

var (
	// flagsOfUp are those that `up` sets for each service itself.
	flagsOfUp = []string{"replicas", "metrics-listen", "database-url", "spool-dir"}
	// prefixedFlags mean something else to each service, so `up` has them as --router-listen and so on.
	prefixedFlags = []string{"listen", "token", "allow-unauthenticated", "config", "policy"}
	// listedFlags show in the help of `up`. The rest work as well.
	listedFlags = []string{"source", "node", "interval", "worker", "router-listen", "console-listen", "execute", "keep-samples"}
)

// host gives `up` the flags of a service.
func host(up, cmd *cobra.Command) *hosted {
	h := &hosted{cmd: cmd, ops: ops.New(cmd.Name()), adopted: map[*pflag.Flag]*pflag.Flag{}}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(flagsOfUp, flag.Name) || strings.HasPrefix(flag.Name, "nats-") {
			return
		}
		twin := *flag
		if twin.Shorthand = ""; slices.Contains(prefixedFlags, flag.Name) || up.Flags().Lookup(flag.Name) != nil {
			twin.Name = cmd.Name() + "-" + flag.Name
		}
		if twin.Name == cmd.Name()+"-listen" {
			twin.Usage, twin.DefValue = "`address` of the "+cmd.Name()+" (default: a free port on loopback)", ""
		}
		twin.Hidden, twin.Annotations = !slices.Contains(listedFlags, twin.Name), nil
		up.Flags().AddFlag(&twin)
		h.adopted[flag] = &twin
	})
	return h
}

// given reports whether the user set one of the service's flags.
func (h *hosted) given(name string) bool {
	twin := h.adopted[h.cmd.Flags().Lookup(name)]
	return twin != nil && twin.Changed
}

func (h *hosted) get(name string) string { return h.cmd.Flags().Lookup(name).Value.String() }

// suggest sets a flag, if the service has it and the user did not set it.
func (h *hosted) suggest(name string, values ...string) {
	if h.cmd.Flags().Lookup(name) == nil || h.given(name) {
		return
	}
	for _, value := range values {
		if err := h.cmd.Flags().Set(name, value); err != nil {
			panic(err) // the values are our own
		}
	}
}

// start runs the service until stop is called, and reports to failed if it ends before that.
func (h *hosted) start(ctx context.Context, failed func(error)) (stop func()) {
	for flag, twin := range h.adopted {
		if twin.Changed {
			flag.Changed, flag.Annotations = true, twin.Annotations
		}
	}
	ctx, cancel := context.WithCancel(context.WithValue(context.WithoutCancel(ctx), hostedOps{}, h.ops))
	h.cmd.SetContext(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := h.cmd.RunE(h.cmd, nil); err != nil {
			failed(fmt.Errorf("%s: %w", h.cmd.Name(), err))
		}
	}()
	return func() { cancel(); <-done }
}
