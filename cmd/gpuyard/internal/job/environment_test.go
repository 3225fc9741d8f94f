package job

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestEachVendorGetsItsOwnVariable(t *testing.T) {
	command := []string{"x", "device={gpus}", "{grant}/{job}", "{other}"}
	inherited := []string{"HOME=/h", "CUDA_VISIBLE_DEVICES=7", "HIP_VISIBLE_DEVICES=7", "GPUYARD_MIGRATION_ID=outer"}

	for _, c := range []struct {
		vendor      events.Vendor
		identifiers []string
		numbers     bool
		list        string
		variables   []string
	}{
		{
			vendor:      events.VendorNVIDIA,
			identifiers: []string{"GPU-a", "GPU-b"},
			list:        "GPU-a,GPU-b",
			variables:   []string{"CUDA_VISIBLE_DEVICES=GPU-a,GPU-b"},
		},
		{
			vendor:      events.VendorNVIDIA,
			identifiers: []string{"MIG-a"},
			list:        "MIG-a",
			variables:   []string{"CUDA_VISIBLE_DEVICES=MIG-a"},
		},
		{
			vendor:      events.VendorNVIDIA,
			identifiers: []string{"GPU-a", "0000:3b:00.0"},
			list:        "2,3",
			variables:   []string{"CUDA_VISIBLE_DEVICES=2,3", "CUDA_DEVICE_ORDER=PCI_BUS_ID"},
		},
		{
			vendor:      events.VendorAMD,
			identifiers: []string{"GPU-0123456789abcdef"},
			list:        "GPU-0123456789abcdef",
			variables:   []string{"ROCR_VISIBLE_DEVICES=GPU-0123456789abcdef"},
		},
		{
			vendor:      events.VendorAMD,
			identifiers: []string{"0000:03:00.0"},
			list:        "2",
			variables:   []string{"ROCR_VISIBLE_DEVICES=2"},
		},
		{
			vendor:      events.VendorNVIDIA,
			identifiers: []string{"GPU-a", "GPU-b"},
			numbers:     true,
			list:        "2,3",
			variables:   []string{"CUDA_VISIBLE_DEVICES=2,3", "CUDA_DEVICE_ORDER=PCI_BUS_ID"},
		},
		{
			vendor:      events.VendorNVIDIA,
			identifiers: []string{"MIG-a"},
			numbers:     true,
			list:        "MIG-a",
			variables:   []string{"CUDA_VISIBLE_DEVICES=MIG-a"},
		},
		{
			vendor:      events.VendorAMD,
			identifiers: []string{"GPU-0123456789abcdef"},
			numbers:     true,
			list:        "2",
			variables:   []string{"ROCR_VISIBLE_DEVICES=2"},
		},
		{
			vendor:      events.VendorIntel,
			identifiers: []string{"0000:03:00.0"},
			list:        "2",
			variables:   []string{"ZE_AFFINITY_MASK=2", "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"},
		},
	} {
		grant := grants.Grant{GrantID: "g", Bytes: 5}
		for i, id := range c.identifiers {
			grant.GPUs = append(grant.GPUs, grants.GPU{Vendor: c.vendor, DeviceIdentifier: id, VendorIndex: int64(2 + i)})
		}

		args, env := prepare(command, inherited, "j", grant, c.numbers)

		assert.Equal(t, []string{"x", "device=" + c.list, "g/j", "{other}"}, args)
		wantEnv := append(c.variables, "HOME=/h", "GPUYARD_JOB_ID=j", "GPUYARD_GRANT_ID=g", "GPUYARD_GRANT_BYTES=5")
		assert.ElementsMatch(t, wantEnv, env)
	}
}
