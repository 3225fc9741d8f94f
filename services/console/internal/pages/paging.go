package pages

import (
	"fmt"
	"strconv"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	pageRows = 50
	maxPage  = 2000
)

// pageNumber is the page of a list that the reader asks for. It counts from 1.
func (req *pageRequest) pageNumber() int {
	number, _ := strconv.Atoi(req.params.Get("page")) // Anything but a number is the first page.
	return min(max(number, 1), maxPage)
}

// pager links to the neighbours of a page, and is nil if there are none.
func (req *pageRequest) pager(number int, hasMore bool, summary string) *ui.Pager {
	if number == 1 && !hasMore {
		return nil
	}

	pager := &ui.Pager{Summary: summary}
	if number > 1 {
		pager.Previous = req.linkHere("page", strconv.Itoa(number-1))
	}
	if hasMore && number < maxPage {
		pager.Next = req.linkHere("page", strconv.Itoa(number+1))
	}
	return pager
}

// pageOf cuts the requested page out of a whole list. Past the end, it gives the last page.
func pageOf[T any](req *pageRequest, all []T, size int) ([]T, *ui.Pager) {
	pageCount := max(1, (len(all)+size-1)/size)
	number := min(req.pageNumber(), pageCount)
	first := (number - 1) * size
	end := min(number*size, len(all))

	summary := fmt.Sprintf("%s to %s of %s", formatInt(first+1), formatInt(end), formatInt(len(all)))
	return all[first:end], req.pager(number, end < len(all), summary)
}

// listing asks the database for the requested page of a list, and for one row more, which tells whether another page
// follows. Pass the rows to trimListing.
func (req *pageRequest) listing(simulated bool) query.Listing {
	return query.Listing{
		From:      req.timeRange.from,
		To:        req.timeRange.to,
		Text:      req.searchText(),
		Simulated: &simulated,
		Offset:    (req.pageNumber() - 1) * pageRows,
		Limit:     pageRows + 1,
	}
}

// trimListing drops the extra row of a listing, and returns the pager.
func trimListing[T any](req *pageRequest, rows []T) ([]T, *ui.Pager) {
	number := req.pageNumber()
	return firstN(rows, pageRows), req.pager(number, len(rows) > pageRows, "Page "+formatInt(number))
}

// firstN returns at most the first n items.
func firstN[T any](items []T, n int) []T { return items[:min(len(items), n)] }
