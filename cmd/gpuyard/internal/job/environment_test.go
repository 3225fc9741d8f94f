package job

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestEachVendorGetsItsOwnVariable(t *testing.T) {
	for _, c := range []struct {
		vendor      events.Vendor
		identifiers []string
		list        string
		variables   []string
	}{
		{events.VendorNVIDIA, []string{"GPU-a", "GPU-b"}, "GPU-a,GPU-b", []string{"CUDA_VISIBLE_DEVICES=GPU-a,GPU-b"}},
		{events.VendorNVIDIA, []string{"MIG-a"}, "MIG-a", []string{"CUDA_VISIBLE_DEVICES=MIG-a"}},
		{events.VendorNVIDIA, []string{"GPU-a", "0000:3b:00.0"}, "2,3", []string{"CUDA_VISIBLE_DEVICES=2,3", "CUDA_DEVICE_ORDER=PCI_BUS_ID"}},
		{events.VendorAMD, []string{"GPU-0123456789abcdef"}, "GPU-0123456789abcdef", []string{"ROCR_VISIBLE_DEVICES=GPU-0123456789abcdef"}},
		{events.VendorAMD, []string{"0000:03:00.0"}, "2", []string{"ROCR_VISIBLE_DEVICES=2"}},
		{events.VendorIntel, []string{"0000:03:00.0"}, "2", []string{"ZE_AFFINITY_MASK=2", "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"}},
	} {
		g := grants.Grant{GrantID: "g", Bytes: 5}
		for i, id := range c.identifiers {
			g.GPUs = append(g.GPUs, grants.GPU{Vendor: c.vendor, DeviceIdentifier: id, VendorIndex: int64(2 + i)})
		}
		args, env := prepare([]string{"x", "device={gpus}", "{grant}/{job}", "{other}"},
			[]string{"HOME=/h", "CUDA_VISIBLE_DEVICES=7", "HIP_VISIBLE_DEVICES=7", "GPUYARD_MIGRATION_ID=outer"}, "j", g)
		assert.Equal(t, []string{"x", "device=" + c.list, "g/j", "{other}"}, args)
		assert.ElementsMatch(t, append(c.variables, "HOME=/h", "GPUYARD_JOB_ID=j", "GPUYARD_GRANT_ID=g", "GPUYARD_GRANT_BYTES=5"), env)
	}
}
