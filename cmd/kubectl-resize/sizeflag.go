package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// sizeFlag is what the user asks of one resource. A nil figure was left out.
type sizeFlag struct {
	resource       v1.ResourceName
	request, limit *figure
}

// figure is an amount, or with a sign a change of the amount in force.
type figure struct {
	form    form
	amount  resource.Quantity // unless the form is percent
	percent float64
}

type form uint8

const (
	absolute form = iota
	difference
	percent
)

const maxFigureLength = 32

var (
	// Arithmetic on 1e999999999 would take minutes.
	longExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)
	largest      = map[v1.ResourceName]resource.Quantity{v1.ResourceCPU: resource.MustParse("1M"), v1.ResourceMemory: resource.MustParse("1Ei"), v1.ResourceStorage: resource.MustParse("1Ei")}
	percentage   = regexp.MustCompile(`^[-+][0-9]{1,5}(\.[0-9]+)?%$`)
)

// parseSizeFlag reads REQUEST:LIMIT, of which either side may be left out. A lone
// relative figure stands for both.
func parseSizeFlag(name v1.ResourceName, text string) (w sizeFlag, err error) {
	w.resource = name
	request, limit, both := strings.Cut(text, ":")
	if w.request, err = parseFigure(name, request); err != nil {
		return sizeFlag{}, err
	}
	if w.limit, err = parseFigure(name, limit); err != nil {
		return sizeFlag{}, err
	}
	switch {
	case w.request == nil && w.limit == nil:
		return sizeFlag{}, errors.New("give REQUEST:LIMIT, REQUEST or :LIMIT")
	case w.limit.is(absolute) && w.limit.amount.IsZero():
		return sizeFlag{}, errors.New("a limit of 0 is no limit, and a resize cannot remove one")
	case w.request.is(absolute) && w.limit.is(absolute) && w.request.amount.Cmp(w.limit.amount) > 0:
		return sizeFlag{}, fmt.Errorf("the request %s is above the limit %s; the order is REQUEST:LIMIT", &w.request.amount, &w.limit.amount)
	case !both && !w.request.is(absolute):
		w.limit = w.request
	}
	return w, nil
}

func (f *figure) is(wanted form) bool { return f != nil && f.form == wanted }

// resolve works out the figures for a size. A relative one passes over what the size lacks.
func (w sizeFlag) resolve(from v1.ResourceRequirements) (request, limit *resource.Quantity, err error) {
	request, requestErr := w.request.resolve(w.resource, from.Requests)
	limit, limitErr := w.limit.resolve(w.resource, from.Limits)
	if err = cmp.Or(requestErr, limitErr); err == nil && request == nil && limit == nil {
		err = fmt.Errorf("there is no %s figure for a relative size to change; give an absolute one", w.resource)
	}
	return request, limit, err
}

func (f *figure) resolve(name v1.ResourceName, from v1.ResourceList) (*resource.Quantity, error) {
	if f.is(absolute) {
		return &f.amount, nil
	}
	old := from[name]
	if f == nil || old.IsZero() {
		return nil, nil
	}
	result := old.DeepCopy()
	if f.form == difference {
		result.Add(f.amount)
	} else {
		result = scaled(name, old, f.percent)
	}
	if most := largest[name]; result.Sign() <= 0 || result.Cmp(most) > 0 {
		return nil, fmt.Errorf("%s would go from %s to %s, which is out of range", name, &old, &result)
	}
	return &result, nil
}

// scaled changes an amount by a percentage, and rounds up to 1m or 1Mi.
func scaled(name v1.ResourceName, q resource.Quantity, by float64) resource.Quantity {
	units := func(n float64) int64 { return int64(min(math.Ceil(n*(100+by)/100), 1<<42)) }
	if name == v1.ResourceCPU {
		return *resource.NewMilliQuantity(units(float64(q.MilliValue())), resource.DecimalSI)
	}
	return *resource.NewQuantity(max(units(float64(q.Value())/(1<<20)), 0)<<20, resource.BinarySI)
}

func parseFigure(name v1.ResourceName, text string) (*figure, error) {
	switch {
	case text == "":
		return nil, nil
	case len(text) > maxFigureLength:
		return nil, fmt.Errorf("a figure has at most %d characters", maxFigureLength)
	case longExponent.MatchString(text):
		return nil, fmt.Errorf("%q is out of range", text)
	case percentage.MatchString(text):
		by, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
		return &figure{form: percent, percent: by}, err
	case strings.HasSuffix(text, "%"):
		return nil, fmt.Errorf("%q is not a percentage such as +25%% or -10%%", text)
	}
	q, err := resource.ParseQuantity(text)
	// The library takes a bare unit for zero.
	if err != nil || !strings.ContainsAny(text[:len(text)-len(strings.TrimLeft(text, "+-.0123456789"))], "0123456789") {
		return nil, fmt.Errorf("%q is not a quantity such as 500m, 2 or 256Mi", text)
	}
	switch most := largest[name]; {
	case name == v1.ResourceCPU && q.Format == resource.BinarySI:
		return nil, fmt.Errorf("%s is an amount of memory; CPU is in cores, such as 2 or 500m", text)
	case math.Abs(q.AsApproximateFloat64()) > most.AsApproximateFloat64():
		return nil, fmt.Errorf("%s is above the largest figure, %s", text, &most)
	case name == v1.ResourceCPU && q.Cmp(*resource.NewMilliQuantity(q.MilliValue(), resource.DecimalSI)) != 0:
		return nil, fmt.Errorf("%s is finer than 1m", text)
	case name != v1.ResourceCPU && strings.ContainsAny(text, "mun"):
		return nil, fmt.Errorf("%s counts fractions of a byte; did you mean %sMi?", text, text[:len(text)-1])
	case text[0] == '+' || text[0] == '-':
		return &figure{form: difference, amount: q}, nil
	}
	return &figure{amount: q}, nil
}
