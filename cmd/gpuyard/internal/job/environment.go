package job

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// gpuVariables are the environment variables that pick GPUs. The job does not inherit them, since they would pick
// again among the granted GPUs.
var gpuVariables = []string{
	"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
}

// amdUniqueID is the id that ROCm takes in place of an index, with or without its prefix.
var amdUniqueID = regexp.MustCompile(`^(?:GPU-)?([0-9a-fA-F]{16})$`)

// prepare returns the command line and the environment of a job under a grant. With numbers, GPUs are given by index.
func prepare(command, inherited []string, jobID string, grant grants.Grant, numbers bool) (args, env []string) {
	gpuList, selecting := selectGPUs(grant.GPUs, numbers && !isSlice(grant.GPUs[0]))

	placeholders := strings.NewReplacer("{gpus}", gpuList, "{grant}", grant.GrantID, "{job}", jobID)
	for _, arg := range command {
		args = append(args, placeholders.Replace(arg))
	}

	for _, variable := range inherited {
		name, _, _ := strings.Cut(variable, "=")
		if !slices.Contains(gpuVariables, name) && name != "GPUYARD_MIGRATION_ID" {
			env = append(env, variable)
		}
	}

	env = append(env, selecting...)
	if grant.MigrationID != "" {
		env = append(env, "GPUYARD_MIGRATION_ID="+grant.MigrationID)
	}
	env = append(env,
		"GPUYARD_JOB_ID="+jobID,
		"GPUYARD_GRANT_ID="+grant.GrantID,
		"GPUYARD_GRANT_BYTES="+strconv.FormatInt(grant.Bytes, 10),
	)
	return args, env
}

// selectGPUs lists the granted GPUs as their vendor's runtime names them, and returns the variables that pick them.
func selectGPUs(gpus []grants.GPU, numbers bool) (list string, variables []string) {
	switch gpus[0].Vendor {
	case events.VendorNVIDIA:
		list, byIndex := listGPUs(gpus, nvidiaUUID, numbers)
		variables = []string{"CUDA_VISIBLE_DEVICES=" + list}
		if byIndex {
			variables = append(variables, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
		}
		return list, variables

	case events.VendorAMD:
		list, _ = listGPUs(gpus, amdUUID, numbers)
		return list, []string{"ROCR_VISIBLE_DEVICES=" + list}

	case events.VendorIntel:
		list = listByIndex(gpus)
		return list, []string{"ZE_AFFINITY_MASK=" + list, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"}
	}
	return listByIndex(gpus), nil
}

// isSlice reports whether a device is a MIG slice. It has no index: its card's would pick that card's first slice.
func isSlice(gpu grants.GPU) bool { return strings.HasPrefix(gpu.DeviceIdentifier, "MIG-") }

// nvidiaUUID returns CUDA's name for a device, if its identifier is a UUID.
func nvidiaUUID(identifier string) (string, bool) {
	return identifier, strings.HasPrefix(identifier, "GPU-") || strings.HasPrefix(identifier, "MIG-")
}

// amdUUID returns ROCm's name for a device, if its identifier is a unique id. An id of zeros stands for none.
func amdUUID(identifier string) (string, bool) {
	digits := strings.TrimPrefix(identifier, "GPU-")
	return "GPU-" + digits, amdUniqueID.MatchString(identifier) && strings.Trim(digits, "0") != ""
}

// listGPUs lists the GPUs by UUID, or all by index if numbers are wanted or one has none: CUDA does not take a mixture.
func listGPUs(gpus []grants.GPU, uuidOf func(identifier string) (string, bool), numbers bool) (list string, byIndex bool) {
	var uuids []string
	for _, gpu := range gpus {
		uuid, ok := uuidOf(gpu.DeviceIdentifier)
		if !ok || numbers {
			return listByIndex(gpus), true
		}
		uuids = append(uuids, uuid)
	}
	return strings.Join(uuids, ","), false
}

func listByIndex(gpus []grants.GPU) string {
	var indexes []string
	for _, gpu := range gpus {
		indexes = append(indexes, strconv.FormatInt(gpu.VendorIndex, 10))
	}
	return strings.Join(indexes, ",")
}
