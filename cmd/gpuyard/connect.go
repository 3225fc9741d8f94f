package main

import (
	"cmp"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/bus"
)

const defaultNATSURL = "nats://127.0.0.1:4222"

// natsFlags says how to reach NATS.
type natsFlags struct{ bus.Options }

func bindNATS(cmd *cobra.Command) *natsFlags {
	f := &natsFlags{}
	cmd.Flags().StringVar(&f.URL, "nats-url", "", "NATS servers, with commas between (default: from the env file, else "+defaultNATSURL+")")
	cmd.Flags().StringVar(&f.CA, "nats-ca", "", "PEM `file` of the authority that signs NATS's certificate; it demands TLS")
	cmd.Flags().StringVar(&f.TLSName, "nats-tls-name", "", "`name` that NATS's certificate must have (default: the host in its URL)")
	cmd.Flags().StringVar(&f.Cert, "nats-cert", "", "PEM `file` of a client certificate for NATS")
	cmd.Flags().StringVar(&f.Key, "nats-key", "", "PEM `file` of that certificate's key")
	cmd.Flags().StringVar(&f.Creds, "nats-creds", "", "NATS credentials `file`, with a user's JWT and seed")
	return f
}

// options names the connection after its command or service.
func (f *natsFlags) options(name string) bus.Options {
	o := f.Options
	o.URL, o.Name, o.Log = cmp.Or(o.URL, defaultNATSURL), "gpuyard "+name, slog.Default()
	return o
}

// connect is for commands: it fails at once if NATS is away.
func (f *natsFlags) connect(name string) (*bus.Bus, error) { return bus.Connect(f.options(name)) }
