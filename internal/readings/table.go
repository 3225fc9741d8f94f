package readings

// minCelsius leaves room for a card that starts in the frost, or is cooled below it.
const minCelsius = -100

// Upper limits that several readings share. No real device comes near them.
const (
	maxBytes     = 1 << 50
	maxWatts     = 10_000
	maxMegahertz = 100_000
	maxCount     = 1 << 53
	maxSeconds   = 1 << 32
	maxCores     = 100_000
)

// The table of readings, which goes on in further.go and host.go. To add one, add a row there and leave its Form out,
// set it in the vendor's file under services/producer/internal, and run `make generate`.
//
// A reading with a field of its own has a column in gpuyard.gpu_samples, and one in a map has rows in
// gpuyard.gpu_readings.
//
// Keys and the names of series are promised once they are released.
var (
	Utilization = Declare(Reading{
		Key:         "compute_utilization",
		Column:      "utilization_percent",
		Form:        OwnField,
		Unit:        Percent,
		Max:         100,
		Description: "Share of the interval in which a kernel ran.",
		Metric:      Series{Name: "utilization_ratio", Unit: Ratio},
		DCGM:        Series{Name: "DCGM_FI_DEV_GPU_UTIL", Help: "Utilisation, in percent."},
	})
	MemoryCopy = Declare(Reading{
		Key:         "memory_copy_percent",
		Form:        OwnField,
		Unit:        Percent,
		Max:         100,
		Description: "Share of time spent reading or writing memory.",
		Metric:      Series{Name: "memory_copy_ratio", Unit: Ratio},
		DCGM:        Series{Name: "DCGM_FI_DEV_MEM_COPY_UTIL", Help: "Time spent reading or writing memory, in percent."},
	})
	SMActive = Declare(Reading{
		Key:         "sm_active_percent",
		Form:        OwnField,
		Unit:        Percent,
		Max:         100,
		Description: "Share of multiprocessors that had work.",
		Metric:      Series{Name: "sm_active_ratio", Unit: Ratio},
		DCGM:        Series{Name: "DCGM_FI_PROF_SM_ACTIVE", Unit: Ratio},
	})
	TensorActive = Declare(Reading{
		Key:         "tensor_active_percent",
		Form:        OwnField,
		Unit:        Percent,
		Max:         100,
		Description: "Share of time in which tensor cores worked.",
		Metric:      Series{Name: "tensor_active_ratio", Unit: Ratio},
		DCGM:        Series{Name: "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Unit: Ratio},
	})

	MemoryUsed = Declare(Reading{
		Key:         "memory_used",
		Column:      "memory_used_bytes",
		Form:        OwnField,
		Unit:        Bytes,
		Max:         maxBytes,
		Description: "Memory in use, without the driver's reserve.",
		Metric:      Series{Name: "memory_used_bytes"},
		DCGM:        Series{Name: "DCGM_FI_DEV_FB_USED", Unit: Mebibytes, Help: "Memory in use, in MiB."},
	})
	MemoryFree = Declare(Reading{
		Key:         "memory_free_bytes",
		Form:        MetricsOnly,
		Unit:        Bytes,
		Max:         maxBytes,
		Description: "Free memory.",
		DCGM:        Series{Name: "DCGM_FI_DEV_FB_FREE", Unit: Mebibytes, Help: "Free memory, in MiB."},
	})
	MemoryTotal = Declare(Reading{
		Key:         "memory_total_bytes",
		Form:        OwnField,
		Unit:        Bytes,
		Max:         maxBytes,
		Description: "Memory capacity.",
		Metric:      Series{Name: "memory_total_bytes"},
	})

	Power = Declare(Reading{
		Key:         "power_watts",
		Form:        OwnField,
		Unit:        Watts,
		Max:         maxWatts,
		Description: "Power draw.",
		Metric:      Series{Name: "power_watts"},
		DCGM:        Series{Name: "DCGM_FI_DEV_POWER_USAGE", Help: "Power draw, in watts."},
	})
	PowerLimit = Declare(Reading{
		Key:         "power_limit_watts",
		Form:        MetricsOnly,
		Unit:        Watts,
		Max:         maxWatts,
		Description: "Power limit in force.",
		Metric:      Series{Name: "power_limit_watts"},
	})
	Energy = Declare(Reading{
		Key:         "energy_joules",
		Form:        OwnField,
		Unit:        Joules,
		Max:         1 << 50,
		Counter:     true,
		Description: "Energy used since the driver loaded.",
		Metric:      Series{Name: "energy_joules_total"},
		DCGM: Series{
			Name: "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
			Unit: Millijoules,
			Help: "Energy since the driver loaded, in millijoules.",
		},
	})
	Temperature = Declare(Reading{
		Key:         "temperature_celsius",
		Form:        OwnField,
		Unit:        Celsius,
		Min:         minCelsius,
		Max:         200,
		Description: "Temperature of the die.",
		Metric:      Series{Name: "temperature_celsius"},
		DCGM:        Series{Name: "DCGM_FI_DEV_GPU_TEMP", Help: "Temperature, in degrees Celsius."},
	})

	SMClock = Declare(Reading{
		Key:         "sm_clock_mhz",
		Form:        OwnField,
		Unit:        Megahertz,
		Max:         maxMegahertz,
		Description: "Clock of the multiprocessors.",
		Metric:      Series{Name: "sm_clock_hertz", Unit: Hertz},
		DCGM:        Series{Name: "DCGM_FI_DEV_SM_CLOCK", Help: "Clock of the multiprocessors, in MHz."},
	})
	MemoryClock = Declare(Reading{
		Key:         "memory_clock_mhz",
		Form:        OwnField,
		Unit:        Megahertz,
		Max:         maxMegahertz,
		Description: "Clock of the memory.",
		Metric:      Series{Name: "memory_clock_hertz", Unit: Hertz},
		DCGM:        Series{Name: "DCGM_FI_DEV_MEM_CLOCK", Help: "Clock of the memory, in MHz."},
	})
)
