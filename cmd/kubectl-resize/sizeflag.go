package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// sizeFlag is what the user asks of one resource. A nil figure was left out.
type sizeFlag struct {
	resource       v1.ResourceName
	request, limit *resource.Quantity
}

const maxFigureLength = 32

var (
	// Arithmetic on 1e999999999 would take minutes.
	longExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3}`)
	largest      = map[v1.ResourceName]resource.Quantity{v1.ResourceCPU: resource.MustParse("1M"), v1.ResourceMemory: resource.MustParse("1Ei")}
)

// parseSizeFlag reads REQUEST:LIMIT, of which either side may be left out.
func parseSizeFlag(name v1.ResourceName, text string) (w sizeFlag, err error) {
	w.resource = name
	request, limit, _ := strings.Cut(text, ":")
	if w.request, err = parseFigure(name, request); err != nil {
		return sizeFlag{}, err
	}
	if w.limit, err = parseFigure(name, limit); err != nil {
		return sizeFlag{}, err
	}
	switch {
	case w.request == nil && w.limit == nil:
		return sizeFlag{}, errors.New("give REQUEST:LIMIT, REQUEST or :LIMIT")
	case w.limit != nil && w.limit.IsZero():
		return sizeFlag{}, errors.New("a limit of 0 is no limit, and a resize cannot remove one")
	case w.request != nil && w.limit != nil && w.request.Cmp(*w.limit) > 0:
		return sizeFlag{}, fmt.Errorf("the request %s is above the limit %s; the order is REQUEST:LIMIT", w.request, w.limit)
	}
	return w, nil
}

func parseFigure(name v1.ResourceName, text string) (*resource.Quantity, error) {
	switch {
	case text == "":
		return nil, nil
	case len(text) > maxFigureLength:
		return nil, fmt.Errorf("a figure has at most %d characters", maxFigureLength)
	case longExponent.MatchString(text):
		return nil, fmt.Errorf("%q is out of range", text)
	}
	q, err := resource.ParseQuantity(text)
	// The library takes a bare unit for zero.
	if err != nil || !strings.ContainsAny(text[:len(text)-len(strings.TrimLeft(text, "+-.0123456789"))], "0123456789") {
		return nil, fmt.Errorf("%q is not a quantity such as 500m, 2 or 256Mi", text)
	}
	switch most := largest[name]; {
	case q.Sign() < 0:
		return nil, fmt.Errorf("%s is negative", text)
	case name == v1.ResourceCPU && q.Format == resource.BinarySI:
		return nil, fmt.Errorf("%s is an amount of memory; CPU is in cores, such as 2 or 500m", text)
	case q.Cmp(most) > 0:
		return nil, fmt.Errorf("%s is above the largest figure, %s", text, &most)
	case name == v1.ResourceCPU && q.Cmp(*resource.NewMilliQuantity(q.MilliValue(), resource.DecimalSI)) != 0:
		return nil, fmt.Errorf("%s is finer than 1m", text)
	case name == v1.ResourceMemory && strings.ContainsAny(text, "mun"):
		return nil, fmt.Errorf("%s counts fractions of a byte; did you mean %sMi?", text, text[:len(text)-1])
	}
	return &q, nil
}
