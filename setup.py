"Package metadata from settings.ini. pyproject.toml holds the few fields that nbdev reads."

from configparser import ConfigParser

from setuptools import find_namespace_packages, setup

config = ConfigParser()
config.read('settings.ini', encoding='utf-8')
settings = config['DEFAULT']

setup(
    author=settings['author'],
    license=settings['license'],
    keywords=settings['keywords'].split(),
    install_requires=settings['requirements'].split(),
    extras_require={
        extra: settings[f'{extra}_requirements'].split()
        for extra in ('text', 'test', 'dev', 'benchmark', 'slow_benchmark')
    },
    entry_points={
        'console_scripts': settings['console_scripts'].split(),
        'nbdev': ['tabular_ext=tabular_ext._modidx:d'],
    },
    packages=find_namespace_packages(include=['tabular_ext*']),
    package_data={'tabular_ext': ['py.typed'], 'tabular_ext.sample_data': ['*.xz', '*.md']},
)
