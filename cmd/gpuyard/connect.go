package main

import (
	"cmp"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/bus"
)

const defaultNATSURL = "nats://127.0.0.1:4222"

// natsFlags say how to reach NATS.
type natsFlags struct {
	bus.Options
}

func bindNATS(cmd *cobra.Command) *natsFlags {
	f := &natsFlags{}
	flags := cmd.Flags()
	flags.StringVar(&f.URL, "nats-url", "",
		"NATS servers, with commas between (default: from the env file, else "+defaultNATSURL+")")

	flags.StringVar(&f.CA, "nats-ca", "", "PEM `file` of the authority that signs NATS's certificate; it demands TLS")
	flags.StringVar(&f.TLSName, "nats-tls-name", "",
		"`name` that NATS's certificate must have (default: the host in its URL)")

	flags.StringVar(&f.Cert, "nats-cert", "", "PEM `file` of a client certificate for NATS")
	flags.StringVar(&f.Key, "nats-key", "", "PEM `file` of that certificate's key")
	flags.StringVar(&f.Creds, "nats-creds", "", "NATS credentials `file`, with a user's JWT and seed")
	return f
}

// options fills in the defaults, and names the connection after its command or service.
func (f *natsFlags) options(name string) bus.Options {
	options := f.Options
	options.URL = cmp.Or(options.URL, defaultNATSURL)
	options.Name = "gpuyard " + name
	options.Log = slog.Default()
	return options
}

// connect fails at once if NATS is away, as a command should. A service waits for it instead.
func (f *natsFlags) connect(name string) (*bus.Bus, error) {
	return bus.Connect(f.options(name))
}
