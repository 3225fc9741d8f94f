package main

import (
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpuyard/gpuyard/cmd/gpuyard/internal/service"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/importer"
)

const prometheusHelp = `

With --prometheus, load dcgm-exporter's history from Prometheus, VictoriaMetrics, Thanos or Mimir, with its pods and
Slurm jobs as owners. A token goes in GPUYARD_PROMETHEUS_TOKEN, and a password in GPUYARD_PROMETHEUS_PASSWORD.
After an interruption, the same command goes on where it stopped.`

// secretFlags are hidden, and exist only so that their variables and the env file can set them.
var secretFlags = []string{"prometheus-token", "prometheus-password"}

// prometheusFlags are the flags of `import` that describe a server and a range.
type prometheusFlags struct {
	importer.PrometheusConfig
	since string
	until string
	own   *pflag.FlagSet
}

func bindPrometheus(cmd *cobra.Command) *prometheusFlags {
	flags := pflag.NewFlagSet("prometheus", pflag.ContinueOnError)
	f := &prometheusFlags{own: flags}

	flags.StringVar(&f.Server.URL, "prometheus", "", "the server's `URL`, up to where /api/v1 begins")
	flags.StringVar(&f.since, "since", "30d", "the history's start: a span before now, or a local date and `time`")
	flags.StringVar(&f.until, "until", "now", "the `time` at which the history ends, which is left out")
	flags.StringVar(&f.Selector, "selector", "", "PromQL's label `matchers` that choose the series, such as cluster=\"a\"")
	flags.StringVar(&f.NodeLabel, "node-label", "", "the `label` that names a series' machine (default: Hostname or hostname)")

	flags.StringVar(&f.Server.Tenant, "prometheus-tenant", "", "the `tenant` in Mimir or Cortex, sent as X-Scope-OrgID")
	flags.StringVar(&f.Server.User, "prometheus-user", "", "the `user` whose password is in GPUYARD_PROMETHEUS_PASSWORD")
	flags.StringVar(&f.Server.Password, "prometheus-password", "", "")
	flags.StringVar(&f.Server.Token, "prometheus-token", "", "")
	for _, name := range secretFlags {
		flags.Lookup(name).Hidden = true
	}

	cmd.Flags().AddFlagSet(flags)
	return f
}

// checkSource requires a log or a server, and refuses flags that were typed for the other one.
func (f *prometheusFlags) checkSource(cmd *cobra.Command, args []string, logFlags *pflag.FlagSet) (err error) {
	for _, name := range secretFlags {
		if typed(cmd, name) {
			return usagef("other users can read a command's arguments, so set %s in place of --%s", variableOf(name), name)
		}
	}

	source := "a log"
	unused := f.own
	if len(args) == 0 {
		if f.Server.URL == "" {
			return usagef("name a log to import, or a server with --prometheus")
		}
		source = "--prometheus"
		unused = logFlags
	}

	unused.VisitAll(func(flag *pflag.Flag) {
		if typed(cmd, flag.Name) {
			err = usagef("--%s does not go with %s", flag.Name, source)
		}
	})
	return err
}

func (f *prometheusFlags) run(cmd *cobra.Command, nats *natsFlags, output *outputFlags, dryRun bool) error {
	config := f.PrometheusConfig
	config.StateDir = filepath.Join(service.StateDir(), "import")
	config.Notes = cmd.ErrOrStderr()
	config.Connect = func() (*bus.Bus, error) { return nats.connect("import") }

	now := time.Now()
	var err error
	if config.Since, err = units.ParseTime(f.since, now); err != nil {
		return usagef("--since: %w", err)
	}
	if config.Until, err = units.ParseTime(f.until, now); err != nil {
		return usagef("--until: %w", err)
	}
	if err := config.Check(); err != nil {
		return usagef("%w", err)
	}

	if dryRun {
		return importer.PreviewPrometheus(cmd.Context(), config, cmd.OutOrStdout(), output.format())
	}
	summary, err := importer.RunPrometheus(cmd.Context(), config)
	if err != nil {
		return err
	}
	return output.print(summary.Table())
}
