"""What every refusal of the API must look like."""


def assert_problem(response, status, code):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code), (
        problem
    )
    assert problem["type"].endswith(code)
    assert problem["title"]
    return problem
