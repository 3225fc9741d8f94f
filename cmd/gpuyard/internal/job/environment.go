package job

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// selectors are the variables that pick GPUs. Inherited ones would pick again among the granted, so they go.
var selectors = []string{
	"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
}

// amdUniqueID is the id that ROCm takes in place of an index, with or without its prefix.
var amdUniqueID = regexp.MustCompile(`^(?:GPU-)?([0-9a-fA-F]{16})$`)

// selection returns the granted GPUs as their vendor's runtime names them, and the variables that say so.
func selection(gpus []grants.GPU) (list string, variables []string) {
	switch gpus[0].Vendor {
	case events.VendorNVIDIA:
		list, byIndex := names(gpus, func(id string) (string, bool) {
			return id, strings.HasPrefix(id, "GPU-") || strings.HasPrefix(id, "MIG-")
		})
		if variables = []string{"CUDA_VISIBLE_DEVICES=" + list}; byIndex {
			variables = append(variables, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
		}
		return list, variables
	case events.VendorAMD:
		list, _ := names(gpus, func(id string) (string, bool) {
			return "GPU-" + strings.TrimPrefix(id, "GPU-"), amdUniqueID.MatchString(id)
		})
		return list, []string{"ROCR_VISIBLE_DEVICES=" + list}
	}
	list, _ = names(gpus, func(string) (string, bool) { return "", false })
	if gpus[0].Vendor == events.VendorIntel {
		variables = []string{"ZE_AFFINITY_MASK=" + list, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"}
	}
	return list, variables
}

// names lists the GPUs by UUID, or all by index if one has none: CUDA does not take a mixture.
func names(gpus []grants.GPU, uuid func(identifier string) (string, bool)) (list string, byIndex bool) {
	var uuids, indexes []string
	for _, g := range gpus {
		name, ok := uuid(g.DeviceIdentifier)
		uuids, indexes, byIndex = append(uuids, name), append(indexes, strconv.FormatInt(g.VendorIndex, 10)), byIndex || !ok
	}
	if byIndex {
		return strings.Join(indexes, ","), true
	}
	return strings.Join(uuids, ","), false
}

// prepare returns the command line and the environment of a job under g.
func prepare(command, inherited []string, jobID string, g grants.Grant) (args, env []string) {
	list, variables := selection(g.GPUs)
	fill := strings.NewReplacer("{gpus}", list, "{grant}", g.GrantID, "{job}", jobID)
	for _, arg := range command {
		args = append(args, fill.Replace(arg))
	}
	env = slices.DeleteFunc(slices.Clone(inherited), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(selectors, name) || name == "GPUYARD_MIGRATION_ID"
	})
	if g.MigrationID != "" {
		variables = append(variables, "GPUYARD_MIGRATION_ID="+g.MigrationID)
	}
	return args, slices.Concat(env, variables, []string{
		"GPUYARD_JOB_ID=" + jobID, "GPUYARD_GRANT_ID=" + g.GrantID, "GPUYARD_GRANT_BYTES=" + strconv.FormatInt(g.Bytes, 10),
	})
}
