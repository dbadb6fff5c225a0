package main

import (
	"math"
	"slices"
	"time"
)

// measure is a row of the table.
type measure int

const (
	toWatch measure = iota
	toCgroup
	toStatus
	resizeOwn
	statusWrites
	deferredToStatus
	restartToStatus
	createToReady
	attachedToReady
	expansionToDone
	watchedExpansionToDone
	createAll
	createAllOwn
	createAllBusy
	resizeAll
	resizeAllOwn
	resizeAllBusy
	killToStatus
	idleCPU
	idleRuntimeCPU
	residentMemory
	anonymousMemory
	busyCPU
	busyMemory
	thresholdToKernel
	climbKills
	climbSteps
	readyToUnboosted
	selectedCPU
	selectedMemory
	vpaFirstKills
	vpaKills
	vpaToFit
	fleetStart
	fleetSelectAll
	fleetShrinkAll
	fleetOwn
	fleetBacklog
	fleetGrowBusy
	fleetGrowIdle
	fleetFailover
	fleetIdleCPU
	fleetMemory

	stageArrive
	stageAllocate
	stageKernel
	stageConfirm
	stagePublish

	oneWrite
	twoWrites
	runtimeUpdate
	syncedCommit
	runtimeRestart
	runtimeStart
)

// figures holds the samples of each measure. Times are in milliseconds.
type figures map[measure][]float64

func (f figures) add(m measure, value float64) { f[m] = append(f[m], value) }

func (f figures) addTime(m measure, d time.Duration) { f.add(m, d.Seconds()*1000) }

func (f figures) median(m measure) float64 { return f.quantile(m, 0.5) }

// quantile interpolates between the nearest samples. Without any it is NaN,
// and so is all that is computed from it.
func (f figures) quantile(m measure, q float64) float64 {
	sorted := slices.Sorted(slices.Values(f[m]))
	if len(sorted) == 0 {
		return math.NaN()
	}
	rank := q * float64(len(sorted)-1)
	below, above := sorted[int(math.Floor(rank))], sorted[int(math.Ceil(rank))]
	return below + (above-below)*(rank-math.Floor(rank))
}
