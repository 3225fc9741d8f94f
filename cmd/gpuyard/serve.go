package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
)

// natsNeed says whether a service can do without NATS.
type natsNeed int

const (
	natsRequired   natsNeed = iota
	natsUnlessNone          // --nats-url none turns it off
	natsIfGiven             // it is off unless a URL is given
)

// serviceFlags are those that every service has under its own command. `up` decides these for them all.
type serviceFlags struct {
	cmd           *cobra.Command
	need          natsNeed
	nats          *natsFlags
	metricsListen string
}

// bindService adds the shared flags. Each service has a metrics port of its own, from 9400 up.
func bindService(cmd *cobra.Command, need natsNeed, metricsPort int) *serviceFlags {
	f := &serviceFlags{cmd: cmd, need: need, nats: bindNATS(cmd)}
	cmd.Flags().StringVar(&f.metricsListen, "metrics-listen", fmt.Sprint("127.0.0.1:", metricsPort),
		"`address` of /healthz, /readyz and /metrics; if the default is taken, a free port is")
	cmd.Flags().IntVar(&f.nats.Replicas, "replicas", 1, "copies of each stream and bucket that this service creates")
	return f
}

// serve runs a service until a signal ends it.
func (f *serviceFlags) serve(s *service.Service) error {
	withoutNATS := f.nats.URL == "none" || (f.nats.URL == "" && f.need == natsIfGiven)
	if withoutNATS && f.need == natsRequired {
		return usagef("%s cannot run without NATS: set --nats-url", s.Name)
	}

	options := service.Options{Version: version()}
	if !withoutNATS {
		options.NATS = new(f.nats.options(s.Name))
	}
	metrics := service.Metrics{Listen: f.metricsListen, OrFreePort: !f.cmd.Flags().Changed("metrics-listen")}
	return s.RunAlone(f.cmd.Context(), options, metrics)
}
