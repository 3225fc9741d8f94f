package recorder_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

// runContainer starts an image with one port published on loopback, and returns that address as host:port.
func runContainer(t *testing.T, image, port string, options ...testcontainers.ContainerCustomizer) string {
	bindToLoopback := func(config *container.HostConfig) {
		binding := network.PortBinding{HostIP: netip.MustParseAddr("127.0.0.1")}
		config.PortBindings = network.PortMap{network.MustParsePort(port): {binding}}
	}
	options = append(options, testcontainers.WithExposedPorts(port), testcontainers.WithHostConfigModifier(bindToLoopback))

	// A container that was created but did not become ready comes with an error, and must be removed too.
	started, err := testcontainers.Run(t.Context(), image, options...)
	if started != nil {
		t.Cleanup(func() {
			require.NoError(t, started.Terminate(context.Background(), testcontainers.StopTimeout(0)))
		})
	}
	require.NoError(t, err)

	mapped, err := started.MappedPort(t.Context(), port)
	require.NoError(t, err)
	return "127.0.0.1:" + mapped.Port()
}

func TestItRecordsFromTheNATSImageToThePostgreSQLImage(t *testing.T) {
	t.Parallel()
	natsImage := testkit.Image(t, "NATS")
	postgresImage := testkit.Image(t, "POSTGRES")

	natsURL := "nats://" + runContainer(t, natsImage, "4222/tcp",
		testcontainers.WithCmd("-js"),
		testcontainers.WithWaitStrategy(wait.ForLog("Server is ready")),
	)

	// The image starts PostgreSQL twice: once to set it up, and then for use.
	password := rand.Text()
	postgresAddress := runContainer(t, postgresImage, "5432/tcp",
		testcontainers.WithEnv(map[string]string{"POSTGRES_PASSWORD": password}),
		testcontainers.WithWaitStrategy(wait.ForLog("ready to accept connections").WithOccurrence(2)),
	)

	// Each user's database has the user's name.
	urlOf := func(user string) string {
		return fmt.Sprintf("postgres://%s:%s@%s/%[1]s?sslmode=disable", user, password, postgresAddress)
	}
	superuserURL := urlOf("postgres")
	tenantURL := urlOf("tenant")

	// This is what a managed database gives: an owner with no other right, and defaults that the recorder must not rely on.
	testkit.Exec(t, superuserURL, `CREATE ROLE tenant LOGIN PASSWORD '`+password+`';
		ALTER ROLE tenant SET default_transaction_isolation = 'serializable';
		ALTER ROLE tenant SET timezone = 'Asia/Kathmandu';
		ALTER ROLE tenant SET search_path = ''`)
	testkit.Exec(t, superuserURL, `CREATE DATABASE tenant OWNER tenant`)

	recorder := startRecorder(t, natsURL, tenantURL)
	b := testkit.Connect(t, natsURL)
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: 2, GPUs: gpus})
	start := time.Now().Add(-time.Hour)
	for tick := range 10 {
		require.NoError(t, b.Publish(t.Context(), measurements(fleet, start, tick)...))
	}

	testkit.AwaitValue(t, 160, tenantURL, `SELECT count(*) FROM gpuyard.gpu_samples WHERE simulated`)
	require.Equal(t, 16, testkit.Value[int](t, tenantURL, `SELECT count(*) FROM gpuyard.gpus`))

	require.Zero(t, recorder.Stop())
	require.NotContains(t, recorder.Stderr(), password)
}
