package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func newProbeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "probe", Short: "Ask a service whether it is ready, for a container's health check",
		Args: cobra.NoArgs, Annotations: map[string]string{noEnvFile: ""},
	}
	address := cmd.Flags().String("metrics-listen", "127.0.0.1:9400", "the service's `address` for /readyz")
	alive := cmd.Flags().Bool("alive", false, "ask only whether it runs (/healthz)")
	cmd.RunE = func(*cobra.Command, []string) error {
		host, port, err := net.SplitHostPort(*address)
		if err != nil {
			return usagef("--metrics-listen must be host:port")
		}
		if host == "" || net.ParseIP(host).IsUnspecified() {
			host = "127.0.0.1"
		}
		if *alive {
			return probe("http://" + net.JoinHostPort(host, port) + "/healthz")
		}
		return probe("http://" + net.JoinHostPort(host, port) + "/readyz")
	}
	return cmd
}

func probe(url string) error {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{}} // never through a proxy
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // the status says enough without it
	return fmt.Errorf("%s: %s", response.Status, strings.TrimSpace(string(reason)))
}
