// Package kubernetes_test renders the manifests with kustomize and checks them against the API's own types.
package kubernetes_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// decode refuses unknown kinds, unknown fields and wrong types.
func decode(t *testing.T, text []byte) (runtime.Object, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(apps.AddToScheme, core.AddToScheme, policy.AddToScheme)
	require.NoError(t, builder.AddToScheme(scheme))
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer().Decode(text, nil, nil)
	return object, err
}

// rendered is what a kustomization yields: each workload's pod and each service, by name.
type rendered struct {
	pods     map[string]core.PodTemplateSpec
	services map[string]core.ServiceSpec
}

func render(t *testing.T, name string) rendered {
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../deployments/kubernetes/"+name)
	require.NoError(t, err)
	r := rendered{map[string]core.PodTemplateSpec{}, map[string]core.ServiceSpec{}}
	for _, resource := range resources.Resources() {
		object, err := decode(t, []byte(resource.MustYaml()))
		require.NoError(t, err, resource.CurId())
		switch o := object.(type) {
		case *apps.Deployment:
			r.pods[o.Name] = o.Spec.Template
			assert.Equal(t, o.Spec.Selector.MatchLabels, o.Spec.Template.Labels)
			assert.EqualValues(t, 2, *o.Spec.Replicas)
			assert.True(t, *o.Spec.Template.Spec.SecurityContext.RunAsNonRoot)
		case *apps.DaemonSet:
			r.pods[o.Name] = o.Spec.Template
			assert.Equal(t, o.Spec.Selector.MatchLabels, o.Spec.Template.Labels)
		case *apps.StatefulSet:
			for _, claim := range o.Spec.VolumeClaimTemplates {
				o.Spec.Template.Spec.Volumes = append(o.Spec.Template.Spec.Volumes, core.Volume{Name: claim.Name})
			}
			r.pods[o.Name] = o.Spec.Template
			assert.Equal(t, o.Spec.Selector.MatchLabels, o.Spec.Template.Labels)
		case *core.Service:
			r.services[o.Name] = o.Spec
		}
	}
	return r
}

func TestAMisspeltFieldIsRefused(t *testing.T) {
	_, err := decode(t, []byte("apiVersion: apps/v1\nkind: Deployment\nspec: {replica: 2}"))
	require.ErrorContains(t, err, "spec.replica")
}

func TestTheBaseLeavesTheDatabaseOutside(t *testing.T) {
	assert.ElementsMatch(t, []string{"nats", "producer", "router", "admission", "trends", "planner", "recorder", "console"},
		slices.Collect(maps.Keys(render(t, "base").pods)))
}

func TestEveryNameRefersToSomething(t *testing.T) {
	r, secrets := render(t, "with-postgres"), t.TempDir()
	require.NoError(t, access.Deployment{NATS: []string{"nats-0.nats", "nats-1.nats", "nats-2.nats"}}.Write(secrets))
	require.Contains(t, r.pods, "postgres")
	for name, pod := range r.pods {
		require.Len(t, pod.Spec.Containers, 1, name)
		volumes := map[string]core.Volume{}
		for _, volume := range pod.Spec.Volumes {
			volumes[volume.Name] = volume
		}
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			assert.Contains(t, volumes, mount.Name, name)
		}
		assert.Equal(t, name, volumes["secrets"].Secret.SecretName)
		files, _ := os.ReadDir(filepath.Join(secrets, name))
		assert.NotEmpty(t, files, name)
	}
	for name, service := range r.services {
		assert.Equal(t, r.pods[name].Labels, service.Selector)
		for _, port := range service.Ports {
			assert.Contains(t, r.pods[name].Spec.Containers[0].Ports, core.ContainerPort{Name: port.TargetPort.StrVal, ContainerPort: port.Port})
		}
	}
}

func TestTheBinaryTakesEveryPodsArguments(t *testing.T) {
	checked := 0
	for _, pod := range render(t, "base").pods {
		if c := pod.Spec.Containers[0]; strings.HasPrefix(c.Image, "gpuyard:") {
			assert.Contains(t, testkit.Output(t, append(c.Args, "--help")...), "gpuyard "+c.Args[0]+" ")
			checked++
		}
	}
	assert.Equal(t, 7, checked)
}
