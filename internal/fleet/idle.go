package fleet

// IdleBelowPercent is the utilisation under which a GPU's owner counts as idle.
const IdleBelowPercent = 5
