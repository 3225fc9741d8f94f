package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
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
	shared := bindService(cmd, natsRequired, 9402)
	flags := bindAdmission(cmd.Flags())

	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := flags.config()
		if err != nil {
			return err
		}
		return shared.serve(service.Admission(config))
	}
	return cmd
}

// admissionFlags are the flags of the admission service, under its own command and under `up`.
type admissionFlags struct {
	admission.Config
}

func bindAdmission(flags *pflag.FlagSet) *admissionFlags {
	f := &admissionFlags{admission.Config{
		HeadroomBytes: new(int64(admission.DefaultHeadroomBytes)),
		Lease:         admission.DefaultLease,
	}}

	flags.Var((*units.Size)(f.HeadroomBytes), "headroom", "memory that is never granted, on each GPU")
	flags.Var((*units.Size)(&f.UserCapBytes), "user-cap",
		"the most memory that one user may hold across the fleet (default: no cap)")
	flags.BoolVar(&f.Pack, "pack", false, "choose the GPU that fits best, not the least busy one")
	flags.Var((*units.Span)(&f.Lease), "lease", "how long a grant lasts without a renewal")
	return f
}

func (f *admissionFlags) config() (admission.Config, error) {
	if err := f.Check(); err != nil {
		return f.Config, usagef("%w", err)
	}
	return f.Config, nil
}
