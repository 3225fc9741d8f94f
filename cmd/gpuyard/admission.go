package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/admission"
)

func newAdmissionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admission",
		Short: "Grant GPU memory to jobs before they start",
		Long: `Admission answers gpuyard run. It keeps a ledger of grants in JetStream, and reads what is in use from
the producers' measurements. Run two for failover, with the same flags: one answers and the other stands by.`,
		Args: cobra.NoArgs,
	}
	var config admission.Config
	headroom, lease := units.Size(admission.DefaultHeadroomBytes), units.Span(admission.DefaultLease)
	flags := cmd.Flags()
	flags.Var(&headroom, "headroom", "memory that is never granted, on each GPU")
	flags.Var((*units.Size)(&config.UserCapBytes), "user-cap", "the most memory that one user may hold across the fleet (default: no cap)")
	flags.BoolVar(&config.Pack, "pack", false, "choose the GPU that fits best, not the least busy one")
	flags.Var(&lease, "lease", "how long a grant lasts without a renewal")
	shared := bindService(cmd, natsRequired, 9402)
	cmd.RunE = func(*cobra.Command, []string) error {
		config.HeadroomBytes, config.Lease = (*int64)(&headroom), time.Duration(lease)
		if err := config.Check(); err != nil {
			return usagef("%w", err)
		}
		return shared.serve(func(ctx context.Context, s service) error {
			config.Bus, config.Log, config.Ops = s.Bus, s.Log, s.Ops
			return admission.Run(ctx, config)
		})
	}
	return cmd
}
